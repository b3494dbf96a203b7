//! Takes Kueue's Configuration from the manifests that install Kueue.

use towtank_kueue::{Config, release::Release};
use towtank_runtime::{
    json::{Value, items, text},
    yaml::{self, Content, Node, Position},
};

use crate::{
    error::{Error, ErrorKind, Result},
    input::{Document, Manifest},
    running::apply::{Applier, kueue_manifests::KEY},
};

const GATES_FLAG: &str = "--feature-gates=";

impl Manifest {
    /// Its Configuration, with positions in this manifest's file.
    fn kueues_file(&self) -> Result<Document> {
        if self.is_kueues_config_file() {
            return Ok(self.document.clone());
        }
        let (source, file) = (&self.document.source, text(&self.object["data"][KEY]));
        let key = self.document.node.locate(&format!("data.{KEY}"));
        // Only a block has its lines among the file's. Quoted text is all at its key.
        let lines =
            || source.text.lines().skip(key.line).zip(file.lines()).filter(|(_, inner)| !inner.trim().is_empty());
        let is_block = lines().all(|(outer, inner)| outer.ends_with(inner));
        let indent = lines().next().filter(|_| is_block).map(|(outer, inner)| outer.len() - inner.len());
        let moved = |Position { line, column }| {
            indent.map_or(key, |indent| Position { line: key.line + line, column: column + indent })
        };
        let documents = yaml::parse_documents(file).map_err(|error| {
            let place = source.place(error.position.map_or(key, moved));
            Error::input(format!("malformed YAML in {self}: {error}")).at(place)
        })?;
        let mut node =
            documents.into_iter().next().unwrap_or(Node { position: key, content: Content::Map(Vec::new()) });
        relocate(&mut node, &moved);
        Ok(Document { source: source.clone(), node })
    }
}

fn relocate(node: &mut Node, moved: &impl Fn(Position) -> Position) {
    node.position = moved(node.position);
    match &mut node.content {
        Content::Scalar(_) => {}
        Content::List(list) => list.iter_mut().for_each(|item| relocate(item, moved)),
        Content::Map(entries) => entries.iter_mut().for_each(|entry| {
            entry.key_position = moved(entry.key_position);
            relocate(&mut entry.value, moved);
        }),
    }
}

impl Applier<'_> {
    /// Kueue restarts with its release and Configuration before any of the manifests is applied, as its chart makes it do.
    pub(crate) async fn take_kueue_config(&self, manifests: &[Manifest]) -> Result {
        let holders = manifests.iter().filter(|manifest| manifest.holds_kueues_config());
        // What is written goes over what is dumped.
        let mut holder = holders.max_by_key(|holder| !holder.is_dumped());
        if let Some(why) = self.systems.kueue.is_fixed.filter(|_| holder.take().is_some()) {
            self.runner.journal.warn(None, format!("Kueue's Configuration in the manifests is ignored, as {why}"));
        }
        let named = self.named_release(manifests);
        let upgrade = named.filter(|(release, _)| *release != self.systems.kueue_config().release);
        let Some(cause) = holder.or(upgrade.map(|(_, manifest)| manifest)) else { return Ok(()) };

        let mut config = self.systems.kueue_config();
        config.release = upgrade.map_or(config.release, |(release, _)| release);
        if let Some(holder) = holder {
            config = self.read_kueue_config(holder, config.release, manifests).map_err(|error| {
                error.notes(["this is Kueue's Configuration; `kueue` in the cluster file would replace it".to_owned()])
            })?;
        } else if let Err((path, why)) = config.check(&self.kueue.written.borrow()) {
            let message =
                format!("Kueue {} would not start with the Configuration in force: {path}: {why}", config.release);
            return Err(cause.document.error("", message));
        }
        let Some(api) = self.runner.server.fake() else {
            let error =
                Error::new(ErrorKind::Skipped, "only the fake takes Kueue's Configuration or release from a manifest");
            return Err(error
                .at(cause.document.place(""))
                .help("put it under `kueue` or `versions` in the cluster file"));
        };
        self.runner.settle().await;
        if let Some((release, manifest)) = upgrade {
            api.redefine(&towtank_kueue::crds(release)).map_err(Error::cluster)?;
            self.admin.discover().await?;
            self.runner.remark(format!("Kueue is now {release}, after {manifest}"));
        }
        self.systems.restart_kueue(api, &config)?;
        if let Some(holder) = holder {
            let origin = if holder.is_kueues_config_file() { "a file".to_owned() } else { holder.to_string() };
            self.runner.remark(format!("Kueue restarts with the Configuration in {origin}"));
        }
        self.runner.settle().await;
        Ok(())
    }

    fn read_kueue_config(&self, holder: &Manifest, release: Release, manifests: &[Manifest]) -> Result<Config> {
        let file = holder.kueues_file()?;
        let mut written = file.node.to_json();
        // `default` is what helm writes when it is told no namespace.
        let namespace = Some(holder.namespace()).filter(|name| *name != "default");
        let complete = |config: Config, written: &Value| {
            let mut config = config.as_whole_file(written, namespace);
            config.release = release;
            config
        };
        let is_of_another_release = holder.is_dumped() && !self.kueue.is_exact.get();
        let known = if is_of_another_release { self.read_what_is_known(&mut written, complete) } else { None };
        let mut config = known.map_or_else(|| file.read().map(|config| complete(config, &written)), Ok)?;
        config.check(&written).map_err(|(path, cause)| file.error(&path, format!("{path}: {cause}")))?;

        let managers = manifests.iter().filter(|it| it.mounted_config_maps().any(|name| name == holder.name()));
        if let Some(manager) = managers.max_by_key(|manager| !manager.is_dumped()) {
            self.take_gate_flags(manager, &mut config, !written["featureGates"].is_null())?;
            if !manager.is_dumped() {
                config
                    .check_gated_frameworks()
                    .map_err(|(path, cause)| file.error(&path, format!("{path}: {cause}")))?;
            }
        } else if let Err((path, cause)) = config.check_gated_frameworks() {
            let warning = format!("Kueue starts only if a flag of its Deployment mends this: {path}: {cause}");
            self.runner.journal.warn(None, warning);
        }
        self.kueue.written.replace(written);
        Ok(config)
    }

    fn take_gate_flags(&self, manager: &Manifest, config: &mut Config, file_has_gates: bool) -> Result {
        for (container, spec) in items(&manager.object["spec"]["template"]["spec"]["containers"]).iter().enumerate() {
            for (index, argument) in items(&spec["args"]).iter().enumerate() {
                let settings = text(argument).strip_prefix(GATES_FLAG).unwrap_or_default().split(',').map(str::trim);
                let settings: Vec<_> = settings.filter(|setting| !setting.is_empty()).collect();
                let mut causes: Vec<_> = settings.iter().filter_map(|setting| config.set_gate(setting).err()).collect();
                if !settings.is_empty() && !manager.is_dumped() {
                    causes.extend(config.check_gates().err().map(|(_, cause)| cause));
                    causes.extend(
                        file_has_gates.then(|| "gates cannot be set both here and in the Configuration".to_owned()),
                    );
                }
                for cause in causes {
                    if !manager.is_dumped() || self.kueue.is_exact.get() {
                        let path = format!("spec.template.spec.containers[{container}].args[{index}]");
                        return Err(manager.document.error(&path, cause));
                    }
                    self.runner.journal.warn(None, format!("a flag of the dumped {manager} is ignored: {cause}"));
                }
            }
        }
        Ok(())
    }

    /// A dump can be of a release that is not modelled, which has accepted the keys and gates that ours lacks.
    fn read_what_is_known(&self, written: &mut Value, complete: impl Fn(Config, &Value) -> Config) -> Option<Config> {
        loop {
            let field = match serde_path_to_error::deserialize(&*written).map(|config| complete(config, written)) {
                Ok(config) => match config.unknown_key(written) {
                    Some((field, _)) => field,
                    None => return Some(config),
                },
                Err(error) => {
                    let (path, cause) = (error.path().to_string(), error.inner().to_string());
                    let name = cause.split('`').nth(1)?;
                    let parent = path.strip_suffix(name).unwrap_or(&path).trim_end_matches('.');
                    format!("{parent}.{name}").trim_start_matches('.').to_owned()
                }
            };
            let (parent, name) = field.rsplit_once('.').unwrap_or(("", &field));
            let steps = parent.split(['.', '[', ']']).filter(|step| !step.is_empty());
            let pointer: String = steps.flat_map(|step| ["/", step]).collect();
            written.pointer_mut(&pointer)?.as_object_mut()?.remove(name)?;
            self.runner
                .journal
                .warn(None, format!("the unknown field {field} of Kueue's dumped Configuration is ignored"));
        }
    }
}
