package web

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var (
	unfinishedStates = []pb.JobState{pb.JobState_JOB_STATE_UPLOADING, pb.JobState_JOB_STATE_RUNNING, pb.JobState_JOB_STATE_PAUSED}
	endedStates      = []pb.JobState{pb.JobState_JOB_STATE_FINISHED, pb.JobState_JOB_STATE_CANCELLED}
)

// A jobList is one page of jobs. NextPage is a page token, which buildJobsPage replaces with a URL.
type jobList struct {
	Jobs     []*pb.Job
	NextPage string
}

// listQueues returns a page of the queues that the user's token may view.
func (rc *requestContext) listQueues(pageToken string) (queues []*pb.Queue, nextPageToken string, err error) {
	response, err := rc.Queues().ListQueues(rc.ctx, &pb.ListQueuesRequest{PageToken: pageToken})
	// Hide the internal queues, which watchers use, unless they have unfinished records.
	queues = slices.DeleteFunc(response.GetQueues(), func(q *pb.Queue) bool {
		return strings.HasPrefix(q.Name, "sluice.") && notation.CountFinished(q.Counts) == q.Counts.GetTotal()
	})
	return queues, response.GetNextPageToken(), err
}

// findQueue returns nil for a queue that does not exist yet.
func (rc *requestContext) findQueue(name string) (*pb.Queue, error) {
	response, err := rc.Queues().GetQueue(rc.ctx, &pb.GetQueueRequest{Name: name})
	if errors.Is(err, client.ErrNotFound) {
		return nil, nil
	}
	return response.GetQueue(), err
}

// listJobs makes at most maxCalls calls to fill a page. A scan for unfinished jobs is cheap enough for several.
func (rc *requestContext) listJobs(request *pb.ListJobsRequest, maxCalls int) (list jobList, err error) {
	for ; maxCalls > 0 && request.PageSize > 0; maxCalls-- {
		response, err := rc.Jobs().ListJobs(rc.ctx, request)
		if err != nil {
			return list, err
		}
		list.Jobs, list.NextPage = append(list.Jobs, response.Jobs...), response.NextPageToken
		if list.NextPage == "" {
			break
		}
		request.PageSize, request.PageToken = request.PageSize-int32(len(response.Jobs)), list.NextPage
	}
	return list, nil
}

func buildQueuesPage(rc *requestContext) (page, error) {
	var data struct {
		Queues                       []*pb.Queue
		NextPage                     string
		Unfinished, Ended            jobList
		UnfinishedCount, FailedCount int64
		Slots, BusySlots             int32
		Rate                         float64
	}
	queues, nextPageToken, err := rc.listQueues(rc.getParameter("page"))
	if err != nil {
		return page{}, err
	}
	data.Queues, data.NextPage = queues, rc.formatNextPageURL(nextPageToken)
	for _, q := range queues {
		data.UnfinishedCount += q.Counts.GetTotal() - notation.CountFinished(q.Counts)
		data.FailedCount += q.Counts.GetFailed()
		data.Slots += q.Slots
		data.BusySlots += q.BusySlots
		data.Rate += q.RecordsPerSecond
	}
	var unfinishedErr error
	data.Unfinished, unfinishedErr = rc.listJobs(&pb.ListJobsRequest{States: unfinishedStates, PageSize: 20}, 20)
	data.Ended, err = rc.listJobs(&pb.ListJobsRequest{States: endedStates, PageSize: 5}, 1)
	return page{"queues", "Queues", "/", data}, cmp.Or(unfinishedErr, err)
}

func buildJobsPage(rc *requestContext) (_ page, err error) {
	var data struct {
		jobList
		Queue *pb.Queue
		Keys  *keySummary
	}
	name, states := rc.getParameter("queue"), unfinishedStates
	if state := rc.getParameter("state"); state != "unfinished" {
		if states, err = parseEnumFilter(notation.JobStates, state); err != nil {
			return page{}, err
		}
	}
	if name != "" {
		if data.Queue, err = rc.findQueue(name); err != nil {
			return page{}, err
		}
		if data.Keys, err = rc.buildKeySummary(data.Queue); err != nil {
			return page{}, err
		}
	}
	data.jobList, err = rc.listJobs(&pb.ListJobsRequest{Queue: name, States: states, PageSize: pageSize, PageToken: rc.getParameter("page")}, 1)
	data.NextPage = rc.formatNextPageURL(data.NextPage)
	return page{"jobs", cmp.Or(name, "Jobs"), "/jobs", data}, err
}

func buildClusterPage(rc *requestContext) (page, error) {
	cluster, err := rc.Cluster().GetCluster(rc.ctx, &pb.GetClusterRequest{})
	return page{"cluster", "Cluster", "/cluster", cluster}, err
}
