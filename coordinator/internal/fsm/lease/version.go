package lease

// Version2 is the command version that differs from version 1 in these ways:
//
//   - Errors are stored as cause codes, not as sentences.
//   - An upload's unique values are provisional until it commits, and an upload can be cancelled.
//   - Jobs with a percentage cap share it.
//   - Backoff has jitter.
//   - Retention is not blocked by records that stay leased or are never leased.
//   - Steps and saves are bounded in bytes as well as in rows.
//   - Deleting a record also erases it from its chunk.
//   - A queue can have a partition key.
const Version2 = 2
