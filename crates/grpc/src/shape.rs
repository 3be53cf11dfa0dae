//! Counting a request's list items before it is decoded. Two bytes on the wire can become a struct of
//! hundreds, and prost sets no limit. A batch stays encoded, so its records do not count.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorSet};
use stratalog_api::{FILE_DESCRIPTOR_SET, limits};

const BATCH: &str = ".stratalog.v1.Batch";

/// The fields of a message that are lists, or can hold some.
pub struct Shape(Vec<Field>);

struct Field {
    number: u32,
    is_list: bool,
    holds: Holds,
}

enum Holds {
    /// Several can come packed in one field.
    Numbers,
    Bytes,
    Message(Shape),
}

impl Shape {
    /// The request of the method at `path`, if that is one of Stratalog's.
    pub fn of_method(path: &str) -> Option<&'static Shape> {
        static METHODS: LazyLock<HashMap<String, Shape>> = LazyLock::new(methods);
        METHODS.get(path)
    }

    /// It stops at what is malformed, as decoding will, and soon after the limit.
    pub fn count_items(&self, message: &[u8]) -> usize {
        let mut items = 0;
        self.walk(message, &mut items);
        items
    }

    fn walk(&self, mut rest: &[u8], items: &mut usize) -> Option<()> {
        while !rest.is_empty() && *items <= limits::LIST_ITEMS {
            let (number, wire_type) = decode_key(&mut rest).ok()?;
            let length = match wire_type {
                WireType::Varint => decode_varint(&mut rest).ok().map(|_| 0)?,
                WireType::LengthDelimited => decode_varint(&mut rest).ok()?.try_into().ok()?,
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                // Decoding skips a group, so counting what is inside it can only count too many.
                WireType::StartGroup | WireType::EndGroup => continue,
            };
            let value = rest.split_off(..length)?;
            let Some(field) = self.0.iter().find(|field| field.number == number) else {
                continue;
            };
            *items += usize::from(field.is_list);
            match &field.holds {
                Holds::Numbers => {
                    let ends = value.iter().filter(|&&byte| byte < 0x80);
                    *items += ends.count().saturating_sub(1);
                }
                Holds::Bytes => {}
                // Inside a group it may be anything, and decoding goes on after it.
                Holds::Message(shape) => _ = shape.walk(value, items),
            }
        }
        Some(())
    }

    /// No request's type contains itself.
    fn of(message: &DescriptorProto, all: &HashMap<String, &DescriptorProto>) -> Shape {
        let fields = message.field.iter().filter_map(|field| {
            let is_list = field.label() == Label::Repeated || field.type_name() == BATCH;
            let holds = match field.r#type() {
                Type::Message if field.type_name() != BATCH => {
                    Holds::Message(Shape::of(all[field.type_name()], all))
                }
                _ if !is_list => return None,
                Type::Message | Type::String | Type::Bytes => Holds::Bytes,
                _ => Holds::Numbers,
            };
            Some(Field {
                number: field.number() as u32,
                is_list,
                holds,
            })
        });
        Shape(fields.collect())
    }
}

fn methods() -> HashMap<String, Shape> {
    let files = FileDescriptorSet::decode(FILE_DESCRIPTOR_SET).expect("the descriptors decode");
    let (mut messages, mut methods) = (HashMap::new(), HashMap::new());
    for file in &files.file {
        let named = |message| {
            (
                format!(".{}.{}", file.package(), DescriptorProto::name(message)),
                message,
            )
        };
        messages.extend(file.message_type.iter().map(named));
    }
    for file in &files.file {
        for service in &file.service {
            for method in &service.method {
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                methods.insert(path, Shape::of(messages[method.input_type()], &messages));
            }
        }
    }
    methods
}

#[cfg(test)]
mod tests {
    use stratalog_api::v1::*;

    use super::*;

    #[test]
    fn lists_count_at_every_depth_and_records_do_not() {
        let count = |method: &str, message: Vec<u8>| {
            let shape = Shape::of_method(&format!("/stratalog.v1.{method}")).unwrap();
            shape.count_items(&message)
        };
        let write = Write {
            batch: vec![[10, 0].repeat(500).into()],
            ..Write::default()
        };
        let reply = Reply {
            headers: vec![Header::default(); 7],
            ..Reply::default()
        };
        let ack = AckRequest {
            done: vec![Receipt::default(); 100],
            produce: vec![write; 3],
            replies: vec![reply],
            ..AckRequest::default()
        };
        assert_eq!(count("GroupService/Ack", ack.encode_to_vec()), 100 + 6 + 8);
        let locate = LocateRequest {
            partitions: (0..1000).collect(),
            ..LocateRequest::default()
        };
        assert_eq!(count("RecordService/Locate", locate.encode_to_vec()), 1000);
        let behind_a_group = [
            &[0xfb, 0x07, 26, 1, 0xff, 0xfc, 0x07][..],
            &[26, 0].repeat(9),
        ];
        assert!(count("GroupService/Ack", behind_a_group.concat()) >= 9);
    }
}
