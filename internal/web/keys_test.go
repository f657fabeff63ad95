package web_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func (s *testServer) createPartitionedQueue(name string, settings *pb.QueueSettings) {
	settings.PartitionKey = new("tenant")
	must(s.Queues().CreateQueue(s.t.Context(), &pb.CreateQueueRequest{Name: name, Settings: settings}))
}

func (s *testServer) submitKeys(queue string, keys ...string) {
	var records []map[string]string
	for _, key := range keys {
		records = append(records, map[string]string{"tenant": key})
	}
	must(client.SubmitSlice(s.t.Context(), s.Client, queue, records))
}

func TestBrowserRetriesBlockingRecordFromQueuePage(t *testing.T) {
	t.Parallel()
	const markupKey = `"><img src=x onerror=alert(1)>&amp;`
	s := startServer(t)
	s.createPartitionedQueue("events", &pb.QueueSettings{Ordered: new(true), KeyRates: map[string]*pb.Rate{markupKey: {Count: 50}}})
	s.submitKeys("events", markupKey, markupKey, "held")
	tab := openTab(t, s.node.SignInLink())
	tab.clickControl("events")
	tab.waitForText(markupKey + "=50/s")
	tab.waitUntil(`[...document.querySelectorAll("#busiest-keys td")].map(cell => cell.textContent).join() == %q`, markupKey+",0,2,0,,held,0,1,0,")

	hasFailed := false // only records of markupKey access it, one at a time
	s.startAgent("events", func(_ context.Context, r *agent.Record) agent.Outcome {
		if gjson.GetBytes(r.JSON(), "tenant").Str == "held" {
			return agent.Outcome{Hold: time.Hour}
		}
		if hasFailed {
			return agent.Outcome{}
		}
		hasFailed = true
		return agent.Outcome{Err: errors.New("account is closed"), Permanent: true}
	})
	tab.waitUntil(`document.querySelector("#blocked-keys td")?.title == %q && !document.querySelector("#live img")`, markupKey)
	tab.waitUntil(`(time => time && time.textContent != time.dateTime)(document.querySelector("#busiest-keys time"))`)
	tab.clickControl("record 1/1")
	tab.waitForText("account is closed")
	tab.clickControl("Retry now")
	tab.waitUntil(`document.querySelector("h1 .done")`)
	tab.runActions(chromedp.Navigate(s.origin + "/jobs?queue=events"))
	tab.waitUntil(`document.querySelectorAll("#busiest-keys tbody tr").length == 1 && !document.querySelector("#blocked-keys")`)
}

func TestBrowserFormsOmitAdmissionFieldsForPartitionedQueue(t *testing.T) {
	t.Parallel()
	const admissionFields = `[...document.querySelectorAll("[name=watermark], [name=block-interval], [name=canary]")]`
	s := startServer(t)
	s.createPartitionedQueue("sync", &pb.QueueSettings{})
	tab := openTab(t, s.node.SignInLink())
	tab.runActions(chromedp.Navigate(s.origin + "/upload?queue=sync"))
	tab.clickControl("Throttle and arguments")
	tab.waitUntil(`document.querySelector("[name=rate]").checkVisibility() && !%s.some(field => field.checkVisibility())`, admissionFields)
	tab.fillField("queue", "other")
	tab.waitUntil(`%s.filter(field => field.checkVisibility()).length == 3`, admissionFields)
	tab.fillField("canary", "1")
	tab.fillField("queue", "sync")
	tab.runActions(chromedp.SetUploadFiles(chromedp.CSS("#file"), []string{writeFile(t, "tenants.csv", "tenant,n\nacme,1\nacme,2\n")}))
	tab.waitForText("The first rows")
	tab.clickControl("Submit the job")

	tab.waitUntil(`document.querySelector("#throttle") && %s.length == 0`, admissionFields)
	tab.fillField("rate", "5/s")
	tab.clickControl("Save the throttle")
	tab.waitForText("The throttle is saved.")
	if settings := s.listJobs()[0].Settings; settings.GetRate().GetCount() != 5 || settings.GetCanary() != 0 {
		t.Errorf("the job's settings are %v, expected a rate of 5/s and no canary", settings)
	}
}

func TestQueuePageBoundsKeysAndOverrides(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	var keys []string
	overrides := map[string]int32{}
	for i := range 12 {
		keys = append(keys, fmt.Sprintf("a&b %02d", i))
		overrides[keys[i]] = int32(i)
	}
	s.createPartitionedQueue("sync", &pb.QueueSettings{MaxActivePerKey: new(int32(3)), RatePerKey: &pb.Rate{Count: 7}, KeyMaxActive: overrides})
	s.createPartitionedQueue("events", &pb.QueueSettings{Ordered: new(true)})
	s.submitKeys("events", keys...)
	if err := must(s.Lease(t.Context(), "events", client.Count(12))).Release(t.Context(), client.Outcome{Action: client.Fail, Error: "closed"}); err != nil {
		t.Fatal(err)
	}
	s.submitJob("plain", 1)

	admin := s.signInAsAdmin()
	assertContains(t, admin.getPage("/jobs?queue=sync"), "Max active per key<dd>3", "Rate per key<dd>7/s", "a&amp;b 00=off, a&amp;b 01=1,", "a&amp;b 09=9, and 2 more")
	assertContains(t, admin.getPage("/keys?queue=sync"), "No key has unfinished records")
	assertContains(t, admin.getPage("/jobs/2"), `name="watermark"`)
	if page := admin.getPage("/jobs?queue=plain"); strings.Contains(page, "Partition key") {
		t.Errorf("a queue without a key has key settings:\n%s", page)
	}

	viewer := s.signIn(s.createSignInLink("viewer", pb.Role_ROLE_VIEW, "events"))
	viewer.expectStatus(http.StatusForbidden, "GET", "/keys?queue=sync", "")
	assertContains(t, viewer.getPage("/jobs?queue=events"), `href="/jobs/1/records/10"`, "blocked-page=a%26b%2009")
	if page := viewer.getPage("/jobs?queue=events&blocked-page=a%26b%2009"); strings.Count(page, `href="/jobs/1/records/`) != 2 || strings.Contains(page, "More blocked keys") {
		t.Errorf("expected the last 2 blocked keys in\n%s", page)
	}
}
