package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/jobfile"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// The file is the request body, and the form fields are query parameters. The browser sends the file for each preview
// (only a prefix of a text file) and again to submit it, so the server keeps no state between requests.

const maxUploadBytes = 2 << 30

var (
	errUploadTooLarge  = fmt.Errorf("the file is larger than the page's limit of %d GiB; use `sluice submit`", maxUploadBytes>>30)
	errUploadTruncated = errors.New("the upload was truncated: the connection closed before the end of the file; upload it again")
)

func buildUploadPage(rc *requestContext) (page, error) {
	if err := rc.requirePermission(getPermissions(rc.token).CanSubmit, "submit jobs"); err != nil {
		return page{}, err
	}
	queues, _, err := rc.listQueues("")
	// upload.js needs the settings of the preselected queue, which may be on a later page.
	if name := rc.getParameter("queue"); err == nil && ids.IsValidName(name) && !slices.ContainsFunc(queues, func(q *pb.Queue) bool { return q.Name == name }) {
		if queue, _ := rc.findQueue(name); queue != nil { // the preview reports an error
			queues = append(queues, queue)
		}
	}
	return page{"upload", "Upload", "/upload", struct {
		Queues   []*pb.Queue
		Fields   []settingField
		MaxBytes int64
	}{queues, uploadFields, maxUploadBytes}}, err
}

// An uploadBody reads the uploaded file. It replaces read errors, so that a parser cannot treat one as end of file.
type uploadBody struct{ io.Reader }

func (b uploadBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return n, errUploadTooLarge
	} else if err != nil && !errors.Is(err, io.EOF) {
		return n, errUploadTruncated
	}
	return n, err
}

// discardRemaining reads to the end of the body, because a browser reports a response that arrives while it is still
// sending as a network error.
func (b uploadBody) discardRemaining() { _, _ = io.Copy(io.Discard, b) }

func (rc *requestContext) openUploadBody() (uploadBody, error) {
	if rc.r.ContentLength > maxUploadBytes {
		return uploadBody{}, errUploadTooLarge
	}
	return uploadBody{http.MaxBytesReader(rc.w, rc.r.Body, maxUploadBytes)}, rc.requirePermission(getPermissions(rc.token).CanSubmit, "submit jobs")
}

func uploadFile(rc *requestContext) (actionResult, error) {
	file, err := rc.openUploadBody()
	if err != nil {
		return actionResult{}, err
	}
	defer file.discardRemaining()
	form := rc.r.URL.Query()
	options, err := rc.parseReadOptions(form)
	if err != nil {
		return actionResult{}, err
	}
	reader, err := table.NewReader(form.Get("file"), file, options)
	if err != nil {
		return actionResult{}, err
	}
	defer reader.Close()
	job, err := rc.submitRows(reader, form)
	if _, hasBadRows := errors.AsType[table.BadRowsError](err); hasBadRows {
		return actionResult{}, fmt.Errorf("nothing was stored, because the file has bad rows; correct them, or tick “Keep bad rows as failed records”:\n%w", err)
	} else if err != nil {
		return actionResult{}, err
	}
	result := actionResult{NextURL: "/jobs/" + job.ID, Notice: "The rows are stored. You can close this page."}
	if job.Repeated {
		result.Notice = "These rows were already submitted as this job. No new job was created."
	}
	return result, nil
}

func (rc *requestContext) submitRows(reader table.Reader, form url.Values) (*client.Job, error) {
	settings, err := parseSettings(form, uploadFields)
	if err != nil {
		return nil, err
	}
	options := []client.SubmitOption{client.Name(truncateText(100, form.Get("file"))), client.WithSettings(settings)}
	skipBadRows := form.Has("skip-bad-rows")
	if skipBadRows {
		options = append(options, client.SkipBadRows())
	}
	// If the client disconnects, reading fails and Abort deletes the upload. Cancelling an API call instead could leave
	// an upload whose id was never returned.
	ctx := context.WithoutCancel(rc.ctx)
	upload, err := rc.Upload(ctx, form.Get("queue"), options...)
	if err != nil {
		return nil, err
	}
	uploader := jobfile.NewUploader(upload)
	defer uploader.Abort()
	uploader.Source(form.Get("file"))
	var onBadRow func(*table.RowError) error
	if skipBadRows {
		onBadRow = uploader.WriteBadRow
	}
	if err := cmp.Or(table.ForEachRow(reader, uploader.WriteRow, onBadRow), rc.ctx.Err()); err != nil {
		return nil, err
	}
	contentKey := uploader.ContentKey(settings.Args, false)
	options = []client.SubmitOption{client.Columns(reader.Columns()...), client.ContentKey(contentKey)}
	// upload.js reuses the key until it receives a response, so a retry returns the same job even after it has
	// finished.
	if key := form.Get("key"); key != "" {
		options = append(options, client.IdempotencyKey(jobfile.ComputeDigest(key, contentKey)))
	}
	return uploader.Commit(ctx, options...)
}
