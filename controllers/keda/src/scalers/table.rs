//! Reads `table.txt`, which holds what KEDA's scalers ask of a trigger.
//!
//! Upstream: the `keda` tags, `Validate` and `GetMetricSpecForScaling` of each file in `pkg/scalers`.
//!
//! A key is written `name/alias@places=default:choice,choice`, then `?other` or `+other` if it counts only without or
//! only with that other key. The places are M for the metadata (the default), A for the authentication and E for the
//! variable that `nameFromEnv` names. `identity` stands for a pod identity, and `a!b` refuses both together.
//!
//! Of several thresholds, the first that is not zero counts. Of several names, the first whose keys are all given.

use super::parameters::Parameters;

const TABLE: &str = include_str!("table.txt");
/// The credentials of all the scalers with a trait.
const CLOUD_CREDENTIALS: [(&str, &str); 2] = [
    ("aws", "awsAccessKeyID/awsAccessKeyId/awsRoleArn@AME?identity/identityOwner"),
    ("gcp", "credentials/GoogleApplicationCredentials/credentialsFromEnvFile@AME?identity"),
];

pub struct Row {
    thresholds: &'static str,
    activations: &'static str,
    metrics: &'static str,
    required: &'static str,
    credentials: &'static str,
    traits: &'static str,
}

pub struct Thresholds {
    pub key: &'static str,
    pub target: f64,
    pub activation: f64,
}

struct Key {
    names: &'static str,
    places: &'static str,
    default: Option<&'static str>,
    choices: Option<&'static str>,
    is_conditional: bool,
}

impl Row {
    pub fn of(kind: &str) -> Option<Self> {
        TABLE.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
            let cells: [_; 7] = line.split('|').collect::<Vec<_>>().try_into().ok()?;
            let [kinds, thresholds, activations, metrics, required, credentials, traits] = cells;
            let row = Self { thresholds, activations, metrics, required, credentials, traits };
            kinds.split_whitespace().any(|known| known == kind).then_some(row)
        })
    }

    pub fn is(&self, wanted: &str) -> bool {
        self.traits.split_whitespace().any(|known| known == wanted)
    }

    /// As upstream, an error lists every fault.
    pub fn check(&self, parameters: &Parameters<'_>) -> Result<Thresholds, String> {
        let mut faults: Vec<_> = keys(self.required, parameters).filter_map(|key| key.fault(parameters)).collect();
        let pairs = self.required.split_whitespace().filter_map(|word| word.split_once('!'));
        let clashes = pairs.filter(|(one, other)| is_given(one, parameters) && is_given(other, parameters));
        faults.extend(clashes.map(|(one, other)| format!("{one} and {other} cannot be set simultaneously")));
        match self.thresholds(parameters) {
            Ok(thresholds) if faults.is_empty() => Ok(thresholds),
            other => Err(other.err().into_iter().chain(faults).collect::<Vec<_>>().join("; ")),
        }
    }

    fn thresholds(&self, parameters: &Parameters<'_>) -> Result<Thresholds, String> {
        let numbers = |cell: &'static str| {
            let read = keys(cell, parameters).map(|key| key.number(parameters, self.is("whole")).map(|n| (key, n)));
            read.collect::<Result<Vec<_>, String>>()
        };
        let is_set = |(_, number): &&(Key, Option<f64>)| number.is_some_and(|number| number != 0.0);
        let targets = numbers(self.thresholds)?;
        let (key, target) = targets.iter().find(is_set).or(targets.last()).ok_or("no threshold given")?;
        let target = target.ok_or_else(|| key.missing())?;
        let activation = numbers(self.activations)?.iter().find(is_set).and_then(|(_, n)| *n).unwrap_or(0.0);
        if !parameters.feeds_formula && self.is("positive") && target <= 0.0 {
            return Err(format!("{} must be a positive number", key.names));
        }
        if !parameters.feeds_formula && key.default == Some("0") && target == 0.0 {
            let names: Vec<_> = targets.iter().flat_map(|(key, _)| key.names.split('/')).collect();
            return Err(format!("no {} given", names.join(" or ")));
        }
        if self.is("several") && targets.iter().filter(is_set).count() > 1 {
            parameters.not_modelled(&format!("any target besides {}", key.names));
        }
        if self.is("remote") && key.given(parameters).is_none() {
            parameters.not_modelled(
                "the target that the scaler's own server gives (1 is used, or else metadata.targetValue)",
            );
        }
        Ok(Thresholds { key: key.names, target, activation })
    }

    pub fn missing_credentials(&self, parameters: &Parameters<'_>) -> Vec<&'static str> {
        let shared = CLOUD_CREDENTIALS.into_iter().filter(|(cloud, _)| self.is(cloud)).map(|(_, cell)| cell);
        let all = shared.chain([self.credentials]).flat_map(|cell| keys(cell, parameters));
        all.filter(|key| key.given(parameters).is_none()).filter_map(|key| key.names.split('/').next()).collect()
    }

    pub fn metric(&self, parameters: &Parameters<'_>, value_of: impl Fn(&str) -> Option<String>) -> String {
        let mut name = String::new();
        for template in self.metrics.split_whitespace().filter_map(|word| applicable(word, parameters)) {
            // Every other piece is a key.
            let pieces = template.split(['{', '}']).enumerate();
            let pieces: Vec<_> = pieces
                .map(|(index, piece)| if index % 2 == 0 { Some(piece.into()) } else { value_of(piece) })
                .collect();
            name = pieces.iter().flatten().map(String::as_str).collect();
            if pieces.iter().all(Option::is_some) {
                break;
            }
        }
        name
    }
}

/// Those of a cell that count for this trigger.
fn keys(cell: &'static str, parameters: &Parameters<'_>) -> impl Iterator<Item = Key> {
    cell.split_whitespace().filter(|word| !word.contains('!')).filter_map(move |word| {
        let cut = |text: &'static str, mark| text.split_once(mark).map_or((text, None), |(a, b)| (a, Some(b)));
        let (rest, choices) = cut(applicable(word, parameters)?, ':');
        let (rest, default) = cut(rest, '=');
        let (names, places) = cut(rest, '@');
        Some(Key { names, places: places.unwrap_or("M"), default, choices, is_conditional: word.contains(['?', '+']) })
    })
}

/// The word without its condition, if that holds.
fn applicable(word: &'static str, parameters: &Parameters<'_>) -> Option<&'static str> {
    let Some((rest, others)) = word.split_once(['?', '+']) else { return Some(word) };
    (others.split('/').any(|other| is_given(other, parameters)) == word.contains('+')).then_some(rest)
}

fn is_given(name: &str, parameters: &Parameters<'_>) -> bool {
    match name {
        "identity" => !parameters.identity.is_empty(),
        _ => parameters.anywhere(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false")),
    }
}

impl Key {
    fn given<'p>(&self, parameters: &'p Parameters<'_>) -> Option<&'p str> {
        self.places.chars().find_map(|place| {
            self.names.split('/').find_map(|name| match place {
                'A' => parameters.in_authentication(name),
                'E' => parameters.in_environment(name),
                _ => parameters.text(name),
            })
        })
    }

    fn number(&self, parameters: &Parameters<'_>, whole: bool) -> Result<Option<f64>, String> {
        let Some(text) = self.given(parameters).or(self.default) else { return Ok(None) };
        let number = text.parse().ok().filter(|n: &f64| n.is_finite() && (!whole || text.parse::<i64>().is_ok()));
        let wanted = if whole { "a whole number" } else { "a number" };
        number
            .map(Some)
            .ok_or_else(|| format!("unable to set param {:?} value {text:?}: it is not {wanted}", self.names))
    }

    fn fault(&self, parameters: &Parameters<'_>) -> Option<String> {
        let Some(value) = self.given(parameters).or(self.default) else { return Some(self.missing()) };
        let choices = self.choices.filter(|choices| !choices.split(',').any(|choice| choice == value))?;
        Some(format!("parameter {:?} value {value:?} must be one of [{}]", self.names, choices.replace(',', " ")))
    }

    fn missing(&self) -> String {
        if self.is_conditional {
            return format!("no {} given", self.names.replace('/', " or "));
        }
        let places = self.places.chars().map(|place| match place {
            'A' => "authParams",
            'E' => "resolvedEnv",
            _ => "triggerMetadata",
        });
        let (names, places) = (self.names.replace('/', ","), places.collect::<Vec<_>>().join(" "));
        format!("missing required parameter {names:?} in [{places}]")
    }
}
