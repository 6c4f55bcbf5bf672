//! Converts messages between protobuf's JSON mapping and its binary encoding.

use bytes::Bytes;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use tonic::Status;

use crate::model::{ApiError, ErrorReason};

/// Escapes can make a payload six times as long in JSON, and a payload may have 1 MiB.
pub const MAX_JSON_BYTES: usize = 8 << 20;
/// A value takes three bytes to send, and a hundred or so once it is parsed.
const MAX_JSON_VALUES: usize = 256 << 10;

pub fn json_to_binary(json: &[u8], descriptor: &MessageDescriptor) -> Result<Bytes, Status> {
    if json.len() > 2 * MAX_JSON_VALUES && count_commas(json) >= MAX_JSON_VALUES {
        let message = format!("the body has over {MAX_JSON_VALUES} values; send less in one call");
        return ErrorReason::TooLarge.reject(message);
    }
    let message = parse_message(json, descriptor.clone()).map_err(|error| {
        let problem = format!("is not a valid {}: {error}", descriptor.name());
        ApiError::invalid_field("request", problem)
    })?;
    Ok(message.encode_to_vec().into())
}

pub fn binary_to_json(binary: &[u8], descriptor: &MessageDescriptor) -> Result<Bytes, Status> {
    let message = DynamicMessage::decode(descriptor.clone(), binary).ok();
    let json = message.and_then(|message| serde_json::to_string(&message).ok());
    let json = json.ok_or_else(|| {
        Status::internal("the response cannot be written as JSON; make this call over gRPC")
    })?;
    Ok((json + "\n").into())
}

/// Counts the commas outside strings.
fn count_commas(json: &[u8]) -> usize {
    let mut is_in_string = false;
    let mut is_escaped = false;
    let mut comma_count = 0;
    for byte in json {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            b',' if !is_in_string => comma_count += 1,
            _ => {}
        }
    }
    comma_count
}

fn parse_message(json: &[u8], input: MessageDescriptor) -> serde_json::Result<DynamicMessage> {
    // Windows tools begin a UTF-8 file with a byte order mark.
    let json = json.trim_prefix("\u{feff}".as_bytes());
    if json.trim_ascii().is_empty() {
        return Ok(DynamicMessage::new(input));
    }
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let message = DynamicMessage::deserialize(input, &mut deserializer)?;
    deserializer.end()?;
    Ok(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn count_commas_ignores_strings_and_escaped_quotes() {
        assert_eq!(count_commas(br#"["a,b", "c\",d", "e\\", 1]"#), 3);
    }
}
