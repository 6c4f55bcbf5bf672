//! Splits items into batches within the server's request limits.

use futures_util::{Stream, stream};
use tokio::sync::mpsc::UnboundedReceiver;

/// The server's limit on the items of one request.
pub(super) const MAX_BATCH_ITEMS: usize = 1000;
/// Well below the server's limit on the size of one request.
const MAX_BATCH_BYTES: usize = 3 << 20;

/// Yields all queued items at once, up to [`MAX_BATCH_ITEMS`], until the channel closes.
pub(super) fn receive_chunks<T>(mut receiver: UnboundedReceiver<T>) -> impl Stream<Item = Vec<T>> {
    stream::poll_fn(move |cx| {
        let mut chunk = Vec::new();
        let poll = receiver.poll_recv_many(cx, &mut chunk, MAX_BATCH_ITEMS);
        poll.map(|received_count| (received_count > 0).then_some(chunk))
    })
}

/// Preserves the order of `items`. An item larger than [`MAX_BATCH_BYTES`] gets its own batch.
pub(super) fn split_into_batches<T>(
    items: Vec<T>,
    get_size_bytes: impl Fn(&T) -> usize,
) -> Vec<Vec<T>> {
    let mut batches: Vec<Vec<T>> = Vec::new();
    let mut batch_bytes = 0;
    for item in items {
        let item_bytes = get_size_bytes(&item);
        batch_bytes += item_bytes;
        match batches.last_mut() {
            Some(batch) if batch.len() < MAX_BATCH_ITEMS && batch_bytes <= MAX_BATCH_BYTES => {
                batch.push(item);
            }
            _ => {
                batches.push(vec![item]);
                batch_bytes = item_bytes;
            }
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_batch_lengths(item_sizes: Vec<usize>) -> Vec<usize> {
        let batches = split_into_batches(item_sizes, |&size| size);
        batches.iter().map(Vec::len).collect()
    }

    #[test]
    fn batches_respect_item_limit() {
        assert_eq!(get_batch_lengths(vec![1; 2001]), [1000, 1000, 1]);
    }

    #[test]
    fn batches_respect_byte_limit() {
        let item_sizes = vec![1 << 20, 2 << 20, 1, 4 << 20, 1];
        assert_eq!(get_batch_lengths(item_sizes), [2, 1, 1, 1]);
    }
}
