//! Bearer tokens: the administrator's, and JWTs for ServiceAccounts, signed with the administrator's as the key.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::SignedDuration;
use sha2::{Digest, Sha256};
use towtank_machinery::json::{self, Value, json, parse};

use super::{ACCOUNT_PREFIX, AUTHENTICATED, admin, named};
use crate::context::{Context, User, format_time};
use crate::error::{ApiError, ApiResult, FieldError};
use crate::kinds::values::{fill, int_at, items, text};
use crate::strategy::{Call, Payload};

/// Of the tokens that stand for a client certificate.
const VOUCHER: &str = "towtank/x509";
const LEGACY_ISSUER: &str = "kubernetes/serviceaccount";
const HEADER: &str = r#"{"alg":"HS256","typ":"JWT"}"#;

/// Answers a `TokenRequest`.
pub fn request(cx: &Context<'_>, call: Call<'_>) -> ApiResult<Payload> {
    let (namespace, name, mut request) = (call.namespace, call.name, call.body);
    let account = cx.get("serviceaccounts", namespace, name).ok_or_else(|| ApiError::not_found(call.resource, name))?;
    fill(&mut request["spec"], "expirationSeconds", 3600);
    fill(&mut request["spec"], "audiences", cx.options.flags.audiences());
    let seconds = int_at(&request, "spec.expirationSeconds");
    if !(600..=1 << 32).contains(&seconds) {
        let bound = if seconds < 600 { "less than 10 minutes" } else { "larger than 2^32 seconds" };
        let error =
            FieldError::invalid("spec.expirationSeconds", seconds, format_args!("may not specify a duration {bound}"));
        return Err(ApiError::invalid("authentication.k8s.io", "TokenRequest", "", vec![error]));
    }
    if let Some(other) = request["metadata"].get("name").filter(|given| *given != name) {
        let error = FieldError::invalid("metadata.name", other, "must match the service account name if specified");
        return Err(ApiError::invalid("authentication.k8s.io", "TokenRequest", name, vec![error]));
    }
    if request["spec"]["boundObjectRef"].is_object() {
        cx.warn("towtank does not bind a token to spec.boundObjectRef");
    }
    let expiry = cx.now.saturating_add(SignedDuration::from_secs(seconds)).unwrap_or(cx.now);
    let claims = json!({
        "iss": cx.options.flags.service_account_issuer,
        "aud": request["spec"]["audiences"],
        "sub": format!("{ACCOUNT_PREFIX}{namespace}:{name}"),
        "iat": cx.now.as_second(),
        "exp": expiry.as_second(),
        "kubernetes.io": {"namespace": namespace, "serviceaccount": {"name": name, "uid": account["metadata"]["uid"]}},
    });
    let token = sign(&cx.options.admin_token, &claims);
    request["metadata"] =
        json!({"name": name, "namespace": namespace, "uid": cx.new_uid("tokens"), "creationTimestamp": cx.timestamp()});
    request["status"] = json!({"token": token, "expirationTimestamp": format_time(expiry)});
    Ok(Payload::Json(201, request))
}

/// A JWT that a server with this `admin_token` takes for its own.
pub fn sign(key: &str, claims: &Value) -> String {
    let content = format!("{}.{}", BASE64.encode(HEADER), BASE64.encode(claims.to_string()));
    format!("{content}.{}", signature(key, &content))
}

/// A token for a user whom the front of the server has authenticated in another way. It must not leave the process.
pub fn vouch_for(key: &str, user: &User) -> String {
    sign(key, &json!({"iss": VOUCHER, "user": json::of(user)}))
}

fn authenticated(mut user: User) -> Arc<User> {
    if !user.groups.iter().any(|group| group == AUTHENTICATED) {
        user.groups.push(AUTHENTICATED.into());
    }
    Arc::new(user)
}

/// The token of a Secret never expires, and holds for as long as the Secret has it.
fn owner_of_legacy(cx: &Context<'_>, token: &str, claims: &Value) -> Option<Arc<User>> {
    let claim = |name: &str| text(&claims[format!("kubernetes.io/serviceaccount/{name}").as_str()]);
    let secret = cx.get("secrets", claim("namespace"), claim("secret.name"))?;
    let account = cx.get("serviceaccounts", claim("namespace"), claim("service-account.name"))?;
    let uid = claim("service-account.uid");
    let valid = secret["data"]["token"] == BASE64_STANDARD.encode(token).as_str() && account["metadata"]["uid"] == uid;
    valid.then(|| Arc::new(User { uid: uid.to_owned(), ..named(text(&claims["sub"]), Vec::new()) }))
}

/// Whose token this is, if it is good for the server itself.
pub fn owner(cx: &Context<'_>, token: &str) -> Option<Arc<User>> {
    owner_for(cx, token, &cx.options.flags.audiences())
}

pub fn owner_for(cx: &Context<'_>, token: &str, audiences: &[&str]) -> Option<Arc<User>> {
    let key = &cx.options.admin_token;
    if !token.is_empty() && same(token, key) {
        return Some(admin());
    }
    let is_for_server = || cx.options.flags.audiences().iter().any(|own| audiences.contains(own));
    if let Some((_, user)) = cx.options.flags.tokens.iter().find(|(known, _)| same(token, known)) {
        return is_for_server().then(|| authenticated(user.clone()));
    }
    let (content, _) = token.rsplit_once('.').filter(|(content, signed)| same(signed, &signature(key, content)))?;
    let claims = parse(&BASE64.decode(content.split_once('.')?.1).ok()?).ok()?;
    if claims["iss"] == LEGACY_ISSUER {
        return owner_of_legacy(cx, token, &claims).filter(|_| is_for_server());
    }
    if claims["iss"] == VOUCHER {
        return json::from_value(&claims["user"]).ok().map(authenticated);
    }
    let (namespace, claimed) =
        (text(&claims["kubernetes.io"]["namespace"]), &claims["kubernetes.io"]["serviceaccount"]);
    let account = cx.get("serviceaccounts", namespace, text(&claimed["name"]))?;
    let valid = account["metadata"]["uid"] == claimed["uid"]
        && cx.now.as_second() < int_at(&claims, "exp")
        && items(&claims["aud"]).iter().any(|audience| audiences.contains(&text(audience)));
    valid.then(|| Arc::new(User { uid: text(&claimed["uid"]).to_owned(), ..named(text(&claims["sub"]), Vec::new()) }))
}

/// Takes as long wherever the difference lies.
fn same(a: &str, b: &str) -> bool {
    a.len() == b.len()
        && a.bytes().zip(b.bytes()).fold(0, |difference, (a, b)| std::hint::black_box(difference | (a ^ b))) == 0
}

/// HMAC-SHA256 (RFC 2104).
fn signature(key: &str, content: &str) -> String {
    let mut block = if key.len() > 64 { Sha256::digest(key).to_vec() } else { key.as_bytes().to_vec() };
    block.resize(64, 0);
    let keyed = |pad: u8| Sha256::new().chain_update(block.iter().map(|byte| byte ^ pad).collect::<Vec<u8>>());
    BASE64.encode(keyed(0x5c).chain_update(keyed(0x36).chain_update(content).finalize()).finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_agrees_with_rfc_4231() {
        let digest = BASE64.decode(signature("Jefe", "what do ya want for nothing?")).unwrap();
        let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    }
}
