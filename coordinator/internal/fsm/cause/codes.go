package cause

// A Code identifies a cause. Replicated state stores it, so its value and the order of its parameters never change.
type Code string

// The codes, each with its parameters.
const (
	JobNotFound               Code = "job_not_found"            // job
	QueueNotFound             Code = "queue_not_found"          // queue
	UploadNotFound            Code = "upload_not_found"         // job
	RecordNotFound            Code = "record_not_found"         // job, row, row count
	RecordDeleted             Code = "record_deleted"           // job, row
	ErrorGroupNotFound        Code = "error_group_not_found"    // job, group
	QueueExists               Code = "queue_exists"             // queue
	TooManyQueues             Code = "too_many_queues"          // queue, limit
	TooManyIndexes            Code = "too_many_indexes"         // queue, index count, limit
	QueueHasJobs              Code = "queue_has_jobs"           // queue, job count
	UniqueFieldFixed          Code = "unique_field_fixed"       // queue
	NoUniqueField             Code = "no_unique_field"          // queue
	UploadCommitted           Code = "upload_committed"         // job
	UploadRowGap              Code = "upload_row_gap"           // job, expected row, row
	UploadRowCount            Code = "upload_row_count"         // job, stored row count, declared row count
	JobUploading              Code = "job_uploading"            // job
	JobFinished               Code = "job_finished"             // job
	JobCancelled              Code = "job_cancelled"            // job
	JobUnfinished             Code = "job_unfinished"           // job, record count
	JobBulkInProgress         Code = "job_bulk_in_progress"     // job
	JobPreparing              Code = "job_preparing"            // job
	BlockOutOfRange           Code = "block_out_of_range"       // job, block count, first block, last block
	RecordLeased              Code = "record_leased"            // job, row
	RecordUnreadable          Code = "record_unreadable"        // job, row
	RecordNotRetryable        Code = "record_not_retryable"     // job, row
	SavedFieldsTooLarge       Code = "saved_fields_too_large"   // job, row
	LeaseSavesTooLarge        Code = "lease_saves_too_large"    // fence, limit in MiB
	UniqueFieldChanged        Code = "unique_field_changed"     // field, queue
	UniqueValueRepeated       Code = "unique_value_repeated"    // field, value, queue
	UniqueValueRepeatsRow     Code = "unique_value_repeats_row" // field, value, location, queue
	UniqueValueInUpload       Code = "unique_value_in_upload"   // field, value, row, job, queue
	UniqueValueTaken          Code = "unique_value_taken"       // field, value, job, row
	UniqueValueLostToUpsert   Code = "unique_value_lost_to_upsert"
	UniqueConflictAt          Code = "unique_conflict_at" // location, cause
	UniqueConflict            Code = "unique_conflict"
	AtLine                    Code = "at_line"             // line
	AtRow                     Code = "at_row"              // row
	LeaseEnded                Code = "lease_ended"         // fence
	RecordNotInLease          Code = "record_not_in_lease" // fence, job, row
	ResultsWithoutRecordID    Code = "results_without_record_id"
	EmitFromManyRecords       Code = "emit_from_many_records" // record count
	OutcomeTooLarge           Code = "outcome_too_large"      // byte count, record count
	OutcomeRejected           Code = "outcome_rejected"
	LeaseExpired              Code = "lease_expired"
	AgentLost                 Code = "agent_lost"
	OtherCauses               Code = "other_causes"
	PartitionKeyFixed         Code = "partition_key_fixed"          // queue
	NoPartitionKey            Code = "no_partition_key"             // queue
	QueueNotOrdered           Code = "queue_not_ordered"            // queue
	OrderedConcurrency        Code = "ordered_concurrency"          // queue
	TooManyKeyOverrides       Code = "too_many_key_overrides"       // queue, limit
	AdmissionWithPartitionKey Code = "admission_with_partition_key" // queue
	UpsertWithPartitionKey    Code = "upsert_with_partition_key"    // queue
	PartitionKeyReplaced      Code = "partition_key_replaced"       // queue
	PartitionKeyFieldChanged  Code = "partition_key_field_changed"  // field, queue
	CatalogConflict           Code = "catalog_conflict"             // key
	SessionEnded              Code = "session_ended"
	CallForgotten             Code = "call_forgotten"     // call number
	TooManyResponses          Code = "too_many_responses" // limit
)
