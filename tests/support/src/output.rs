//! Requests and [`TestClient`] methods for the output of tasks.

use crate::*;

/// Returns a chunk of one writer, with a TEXT record for each of `texts`.
pub fn output_chunk(offset: i64, texts: &[impl AsRef<str>]) -> OutputChunk {
    let to_record = |text| OutputRecord::new(OutputChannel::Text, text);
    OutputChunk {
        writer_id: "test".into(),
        offset,
        records: texts.iter().map(AsRef::as_ref).map(to_record).collect(),
    }
}

pub fn append_output_request(lease: &Lease, chunk: OutputChunk) -> AppendOutputRequest {
    let item = append_output_request::Item {
        lease_token: lease.token.clone(),
        chunk: Some(chunk),
    };
    AppendOutputRequest { items: vec![item] }
}

pub fn list_output_request(id: &str) -> ListOutputRequest {
    ListOutputRequest {
        task: task_ref(id),
        page_size: 1000,
        ..default()
    }
}

pub fn follow_output_request(id: &str, cursor: &str) -> FollowOutputRequest {
    FollowOutputRequest {
        task: task_ref(id),
        cursor: cursor.into(),
        attempt: 0,
    }
}

pub fn collect_texts(records: &[OutputRecord]) -> Vec<&str> {
    records.iter().map(|record| record.text.as_str()).collect()
}

impl TestClient {
    /// Returns the refusal, or `None` if `chunk` is stored.
    #[track_caller]
    pub fn try_append_output(&self, lease: &Lease, chunk: OutputChunk) -> Option<Refusal> {
        let mut reply = self.call_ok(append_output_request(lease, chunk));
        reply.items.remove(0).refusal
    }

    #[track_caller]
    pub fn append_output(&self, lease: &Lease, offset: i64, texts: &[impl AsRef<str>]) {
        let refusal = self.try_append_output(lease, output_chunk(offset, texts));
        assert_eq!(refusal, None);
    }

    /// Returns the records of every page.
    #[track_caller]
    pub fn list_output_pages(&self, mut request: ListOutputRequest) -> Vec<OutputRecord> {
        let mut records = Vec::new();
        loop {
            let page = self.call_ok(request.clone());
            records.extend(page.records);
            if page.next_page_token.is_empty() {
                return records;
            }
            request.page_token = page.next_page_token;
        }
    }

    #[track_caller]
    pub fn list_output(&self, id: &str) -> Vec<OutputRecord> {
        self.list_output_pages(list_output_request(id))
    }
}

impl ReplyStream<FollowOutputResponse> {
    /// Reads at least `min_count` records.
    #[track_caller]
    pub fn read_records(&mut self, min_count: usize) -> Vec<OutputRecord> {
        let mut records = Vec::new();
        while records.len() < min_count {
            records.extend(self.next_message().unwrap().records);
        }
        records
    }

    /// Reads the records up to the message that ends the stream.
    #[track_caller]
    pub fn read_remaining_records(&mut self) -> Vec<OutputRecord> {
        let mut records = Vec::new();
        loop {
            let message = self.next_message().unwrap();
            records.extend(message.records);
            if message.ended {
                return records;
            }
        }
    }
}
