package web_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestUploadAppliesReadOptions(t *testing.T) {
	session := startServer(t).signInAsAdmin()
	assertContains(t, session.expectStatus(http.StatusOK, "POST", "/upload/preview?file=a.csv", "7,--sheet\n8,x\n"), "7,--sheet", "set “There is no header” if the file has no header")
	job := session.uploadFile("queue=q&file=a.csv&skip-rows=1&footer-rows=1&quote=none&escape=backslash&keep-all-rows=on", "\"title\nname,n\n\"a\\,b,1\nTotal,1\nend\n")
	assertContains(t, session.getPage(job+"/results?format=jsonl"), `{"name":"\"a,b","n":"1",`, `{"name":"Total","n":"1",`)
}

func TestCSVDownloadHasByteOrderMark(t *testing.T) {
	session := startServer(t).signInAsAdmin()
	job := session.uploadFile("queue=q&file=a.csv", "name\nJosé\n")
	for format, expectedPrefix := range map[string]string{"csv": "\uFEFFname,sluice_status", "jsonl": `{"name":"José"`, "xlsx": "PK"} {
		if actual := session.getPage(job + "/results?format=" + format); !strings.HasPrefix(actual, expectedPrefix) {
			t.Errorf("%s: got %.40q, expected the prefix %q", format, actual, expectedPrefix)
		}
	}
}
