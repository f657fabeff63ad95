package authz

import pb "github.com/sluice/sluice/proto/sluice/v1"

// A roleSet has one bit for each pb.Role.
type roleSet uint8

const (
	admins     roleSet = 1 << pb.Role_ROLE_ADMIN
	submitters         = admins | 1<<pb.Role_ROLE_SUBMIT
	agents             = admins | 1<<pb.Role_ROLE_AGENT
	readers            = submitters | 1<<pb.Role_ROLE_VIEW
	allRoles           = readers | agents
)

func (s roleSet) contains(role pb.Role) bool { return s&(1<<role) != 0 }

// A MethodKind selects the extra handling that a method gets.
type MethodKind uint8

// The values of MethodKind.
const (
	Ordinary    MethodKind = iota
	Audited                // logged with the token's name
	AddsRecords            // rejected while disk space is low
)

// A Permission specifies which tokens may call a method.
type Permission struct {
	roles      roleSet
	checkScope scopeFunc
	Kind       MethodKind
}

// Allows reports whether a role may call the method.
func (p Permission) Allows(role pb.Role) bool { return p.roles.contains(role) }

// Permissions has a row for every method that the leader serves. A method without a row is rejected.
var Permissions = map[string]Permission{
	pb.SessionService_OpenSession_FullMethodName: {allRoles, allowAnyScope, Ordinary},

	pb.DashboardService_CreateSignInLink_FullMethodName: {allRoles, allowAnyScope, Audited},

	pb.TokenService_WhoAmI_FullMethodName:      {allRoles, allowAnyScope, Ordinary},
	pb.TokenService_ListTokens_FullMethodName:  {admins, requireUnscoped, Ordinary},
	pb.TokenService_CreateToken_FullMethodName: {admins, requireUnscoped, Audited},
	pb.TokenService_RevokeToken_FullMethodName: {admins, requireUnscoped, Audited},

	pb.ClusterService_GetCluster_FullMethodName: {readers, requireUnscoped, Ordinary},
	pb.ClusterService_RemoveNode_FullMethodName: {admins, requireUnscoped, Audited},
	pb.ClusterService_DrainAgent_FullMethodName: {admins, requireUnscoped, Audited},
	pb.ClusterService_Backup_FullMethodName:     {admins, requireUnscoped, Audited},

	pb.QueueService_GetQueue_FullMethodName:    {allRoles, checkNameField, Ordinary},
	pb.QueueService_ListQueues_FullMethodName:  {readers, allowAnyScope, Ordinary},
	pb.QueueService_ListKeys_FullMethodName:    {allRoles, checkNameField, Ordinary},
	pb.QueueService_CreateQueue_FullMethodName: {admins, checkNameField, Audited},
	pb.QueueService_UpdateQueue_FullMethodName: {admins, checkNameField, Audited},
	pb.QueueService_DeleteQueue_FullMethodName: {admins, checkNameField, Audited},

	pb.JobService_Submit_FullMethodName:       {submitters, checkQueueField, AddsRecords},
	pb.JobService_BeginUpload_FullMethodName:  {submitters, checkQueueField, AddsRecords},
	pb.JobService_Upload_FullMethodName:       {submitters, checkUploadID, AddsRecords},
	pb.JobService_CommitUpload_FullMethodName: {submitters, checkUploadID, Ordinary},
	pb.JobService_GetJob_FullMethodName:       {allRoles, checkJobID, Ordinary},
	pb.JobService_CheckFields_FullMethodName:  {allRoles, checkJobID, Ordinary},
	pb.JobService_ListJobs_FullMethodName:     {readers, checkQueueField, Ordinary},
	pb.JobService_WaitJob_FullMethodName:      {readers, checkJobID, Ordinary},
	pb.JobService_ReadResults_FullMethodName:  {readers, checkJobID, Ordinary},
	pb.JobService_ListBlocks_FullMethodName:   {readers, checkJobID, Ordinary},
	pb.JobService_ListErrors_FullMethodName:   {readers, checkJobID, Ordinary},
	pb.JobService_UpdateJob_FullMethodName:    {submitters, checkJobID, Audited},
	pb.JobService_PauseJob_FullMethodName:     {submitters, checkJobID, Audited},
	pb.JobService_ResumeJob_FullMethodName:    {submitters, checkJobID, Audited},
	pb.JobService_CancelJob_FullMethodName:    {submitters, checkJobID, Audited},
	pb.JobService_RetryJob_FullMethodName:     {submitters, checkJobID, Audited},
	pb.JobService_DeleteJob_FullMethodName:    {submitters, checkJobID, Audited},

	pb.RecordService_AddRecords_FullMethodName:   {submitters, checkQueueField, AddsRecords},
	pb.RecordService_GetRecord_FullMethodName:    {readers, checkRecordID, Ordinary},
	pb.RecordService_ListRecords_FullMethodName:  {readers, checkQueueOrJob, Ordinary},
	pb.RecordService_UpdateRecord_FullMethodName: {submitters, checkRecordID, Audited},
	pb.RecordService_RetryRecord_FullMethodName:  {submitters, checkRecordID, Audited},
	pb.RecordService_DeleteRecord_FullMethodName: {submitters, checkRecordID, Audited},

	// Work streams also carry these three requests, so their shared handlers check the scope.
	pb.LeaseService_Lease_FullMethodName:   {agents, allowAnyScope, Ordinary},
	pb.LeaseService_Renew_FullMethodName:   {agents, allowAnyScope, Ordinary},
	pb.LeaseService_Release_FullMethodName: {agents, allowAnyScope, Ordinary},
	pb.LeaseService_Work_FullMethodName:    {agents, checkReport, Ordinary},

	pb.FlowService_GetFile_FullMethodName:          {allRoles, checkFlowsQueue, Ordinary},
	pb.FlowService_GetDefinitions_FullMethodName:   {readers, checkFlowsQueue, Ordinary},
	pb.FlowService_MatchRoute_FullMethodName:       {readers, checkFlowsQueue, Ordinary},
	pb.FlowService_ListFiles_FullMethodName:        {readers, checkFlowsQueue, Ordinary},
	pb.FlowService_RetryFile_FullMethodName:        {submitters, checkFlowsQueue, Audited},
	pb.FlowService_ApplyDefinitions_FullMethodName: {admins, checkFlowsQueue, Audited},
	pb.FlowService_DeleteDefinition_FullMethodName: {admins, checkFlowsQueue, Audited},
	pb.FlowService_AddRoute_FullMethodName:         {admins, checkFlowsQueue, Audited},
	pb.FlowService_UpdateRoute_FullMethodName:      {admins, checkFlowsQueue, Audited},
	// Admin only, because a file's entry contains the definitions that it runs with.
	pb.FlowService_RecordFile_FullMethodName: {admins, checkFlowsQueue, Ordinary},
}
