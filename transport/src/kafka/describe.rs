//! Kafka's DescribeTopics, which rdkafka does not wrap. It is the only way to a topic's id, and so
//! the only sure way to tell a topic from one that was made again under its name.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};

use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_AclOperation_t as Right;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaAdminOp;

use super::health::TIMEOUT;

#[derive(Clone, Debug)]
pub(crate) struct Description {
    /// The same for all topics on brokers before 2.8.
    pub(crate) id: String,
    pub(crate) partitions: u32,
    /// False only if the broker says that this account may not both read and write it.
    pub(crate) is_usable: bool,
}

/// A librdkafka object and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the pointer came from the constructor that goes with this destructor.
            unsafe { (self.1)(self.0) }
        }
    }
}

/// Describes each topic in order; `None` for one that does not exist. Blocks, and makes no topic.
pub(crate) fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    names: &[String],
) -> KafkaResult<Vec<Option<Description>>> {
    let event = request(client, names)?;
    // SAFETY: the event is live and is DescribeTopics' result. Everything read from it belongs to
    // it, and is copied before it is freed.
    unsafe {
        let code = c::rd_kafka_event_error(event.0).into();
        if code != Code::NoError {
            return Err(KafkaError::MetadataFetch(code));
        }
        let mut count = 0;
        let result = c::rd_kafka_event_DescribeTopics_result(event.0);
        let topics = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let find = |name: &String| {
            (0..count).map(|index| *topics.add(index)).find(|&topic| {
                !topic.is_null()
                    && CStr::from_ptr(c::rd_kafka_TopicDescription_name(topic)).to_bytes()
                        == name.as_bytes()
            })
        };
        let unanswered = || KafkaError::MetadataFetch(Code::BadMessage);
        names
            .iter()
            .map(|name| read(find(name).ok_or_else(unanswered)?))
            .collect()
    }
}

fn request<C: ClientContext>(
    client: &Client<C>,
    names: &[String],
) -> KafkaResult<Owned<c::rd_kafka_event_t>> {
    let names = names.iter().map(|name| CString::new(name.as_str()));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let milliseconds = TIMEOUT.as_millis() as i32;
    let mut reason = [0; 256];
    let handle = client.native_ptr();
    // SAFETY: `client` outlives the call, the names and `reason` outlive their use, and librdkafka
    // copies the collection and the options and keeps its own reference to the queue.
    let event = unsafe {
        let queue = Owned(c::rd_kafka_queue_new(handle), c::rd_kafka_queue_destroy);
        let topics = Owned(
            c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len()),
            c::rd_kafka_TopicCollection_destroy,
        );
        let options = Owned(
            c::rd_kafka_AdminOptions_new(handle, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS),
            c::rd_kafka_AdminOptions_destroy,
        );
        c::rd_kafka_AdminOptions_set_request_timeout(
            options.0,
            milliseconds,
            reason.as_mut_ptr(),
            reason.len(),
        );
        let _refusal = Owned(
            c::rd_kafka_AdminOptions_set_include_authorized_operations(options.0, 1),
            c::rd_kafka_error_destroy,
        );
        c::rd_kafka_DescribeTopics(handle, topics.0, options.0, queue.0);
        Owned(
            c::rd_kafka_queue_poll(queue.0, 2 * milliseconds),
            c::rd_kafka_event_destroy,
        )
    };
    match event.0.is_null() {
        true => Err(KafkaError::MetadataFetch(Code::OperationTimedOut)),
        false => Ok(event),
    }
}

/// # Safety
/// `topic` must point into a live result.
unsafe fn read(topic: *const c::rd_kafka_TopicDescription_t) -> KafkaResult<Option<Description>> {
    // SAFETY: the caller's promise. The code of a null error is "no error".
    unsafe {
        match c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)).into() {
            Code::NoError => {}
            Code::UnknownTopicOrPartition => return Ok(None),
            code => return Err(KafkaError::MetadataFetch(code)),
        }
        let mut partitions = 0;
        c::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
        let mut count = 0;
        let rights = c::rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
        // Read as numbers, since a newer broker may name a right that the enum lacks.
        let has = |right| (0..count).any(|index| *rights.cast::<u32>().add(index) == right as u32);
        let is_usable = rights.is_null()
            || has(Right::RD_KAFKA_ACL_OPERATION_READ) && has(Right::RD_KAFKA_ACL_OPERATION_WRITE);
        let id = c::rd_kafka_TopicDescription_topic_id(topic);
        let high = c::rd_kafka_Uuid_most_significant_bits(id);
        let low = c::rd_kafka_Uuid_least_significant_bits(id);
        Ok(Some(Description {
            id: format!("{high:016x}{low:016x}"),
            partitions: partitions as u32,
            is_usable,
        }))
    }
}
