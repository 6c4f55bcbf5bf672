//! Appends of output, alone and with the end of an attempt.

use handlers::{output, task};

use super::Workload;
use crate::{
    call::{Call, Reply},
    output::SentChunk,
    prelude::*,
    snapshot::Snapshot,
};

impl Workload {
    pub(super) fn append_output(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let sent = self.generate_chunk(snapshot, false)?;
        let lease = sent.lease.clone();
        let request = append_output_request(&lease, sent.chunk.clone());
        let to_reply = move |response: AppendOutputResponse| match response.items[0].refusal {
            None => Reply::Output(Box::new(sent.clone())),
            Some(_) => Reply::Other,
        };
        let call = Call::with_reply(&self.root, output::append_output, request, to_reply);
        Some(call.with_lease(&lease).idempotent())
    }

    pub(super) fn finalize_with_output(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let sent = self.generate_chunk(snapshot, true)?;
        let lease = sent.lease.clone();
        let request = FinalizeRequest {
            output: Some(sent.chunk.clone()),
            usage: vec![new_usage("", 0)],
            ..finalize_request(&lease, self.choose(&REPORTABLE_STATUSES))
        };
        let to_reply = move |_| Reply::Output(Box::new(sent.clone()));
        let call = Call::with_reply(&self.root, task::finalize_task, request, to_reply);
        Some(call.with_lease(&lease).idempotent())
    }

    /// The chunk may repeat stored records, or skip some.
    fn generate_chunk(&mut self, snapshot: &Snapshot, is_final: bool) -> Option<SentChunk> {
        let lease = self.choose_lease(snapshot)?;
        let texts: Vec<_> = (0..self.rng.u32(1..6))
            .map(|_| self.generate_name().repeat(self.choose(&[1, 1, 50, 200])))
            .collect();
        let chunk = OutputChunk {
            writer_id: self.choose(&["a", "a", "b"]).into(),
            ..output_chunk(self.choose(&[0, 0, 0, 1, 2, 4]), &texts)
        };
        Some(SentChunk {
            lease,
            chunk,
            is_final,
        })
    }
}
