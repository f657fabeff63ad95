package watcher

import (
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
)

const truncatedRows = "id,n\na,1\nb,25"

// newShareWatcher returns a watcher that cannot detect open writers, as on NFS.
func (fx *fixture) newShareWatcher() *watcher {
	w := fx.newWatcher()
	w.inbox.probeWriter = func(string) writerState { return writerUnknown }
	return w
}

// pollAfter runs one poll as if duration had passed since the previous one.
func (fx *fixture) pollAfter(w *watcher, duration time.Duration) {
	fx.Helper()
	w.inbox.advanceTime(duration)
	clear(w.backoffs)
	_, err := w.pollOnce(fx.Context())
	fx.requireNoError(err)
}

func (fx *fixture) appendTo(file *os.File, text string) {
	fx.Helper()
	_, err := file.WriteString(text)
	fx.requireNoError(err)
}

func (fx *fixture) skipUnlessWritersAreDetectable() {
	if runtime.GOOS != "linux" || probeWriter(fx.joinPath("flows.yaml")) == writerUnknown {
		fx.Skip("this test needs a Linux file system on which leases detect open writers")
	}
}

func TestFileOpenForWritingStaysInInbox(t *testing.T) {
	fx := newFixture(t)
	fx.skipUnlessWritersAreDetectable()
	writer := fx.createPartialFile("in/plain.csv", truncatedRows)
	fx.writeFile("in/plain-other.csv", validRows)
	reader, err := os.Open(fx.joinPath("in/plain-other.csv"))
	fx.requireNoError(err)
	defer reader.Close()
	w := fx.newWatcher()
	fx.pollAfter(w, 0)
	fx.pollAfter(w, 24*time.Hour)
	expected := map[string]string{"in/plain.csv": truncatedRows, "in/done/plain-other.csv": validRows, "out/plain-other.tsv": doubledRows}
	fx.expectFiles(expected)

	fx.appendTo(writer, "000") // a closed file needs no final line ending
	fx.requireNoError(writer.Close())
	w.inbox.settleTime = time.Hour
	fx.pollAfter(w, 0)
	fx.pollAfter(w, time.Hour)
	if actual := fx.readFiles()["out/plain.tsv"]; actual != "id\tn\na\t2\nb\t50000\n" {
		t.Errorf("got %q", actual)
	}
}

func TestWriterThatOpensDuringRunPostponesIt(t *testing.T) {
	fx := newFixture(t)
	fx.skipUnlessWritersAreDetectable()
	fx.writeFile("in/plain.csv", truncatedRows)
	fx.requireNoError(os.Link(fx.joinPath("in/plain.csv"), fx.joinPath("link")))
	w := fx.newWatcher()
	var writer *os.File
	w.onStep = func() {
		if writer == nil && len(fx.listRuns()) > 0 {
			writer = fx.openForAppend("link")
		}
	}
	fx.pollAfter(w, 0)
	fx.pollAfter(w, 0)
	fx.expectStates("RUNNING")
	fx.appendTo(writer, "000\n")
	fx.requireNoError(writer.Close())
	fx.drainInbox()
	fx.expectFiles(map[string]string{"in/done/plain.csv": truncatedRows + "000\n", "out/plain.tsv": "id\tn\na\t2\nb\t50000\n"})
}

func TestUnterminatedTextOnShareSettlesLonger(t *testing.T) {
	fx := newFixture(t)
	unterminated := map[string]string{"cut.csv": truncatedRows, "cut.jsonl": `{"n":1}`, "cut-utf16.csv": "\xff\xfe1\x00", "empty.csv": ""}
	terminated := map[string]string{"lf.csv": "1\n", "cr.csv": "1\r", "utf16le.csv": "\xff\xfe\n\x00", "utf16be.csv": "\xfe\xff\x00\n", "a.XLSX": "PK", "a.csv.gz": "\x1f\x8b"}
	for _, files := range []map[string]string{unterminated, terminated} {
		for name, content := range files {
			fx.writeFile("in/"+name, content)
		}
	}
	w := fx.newShareWatcher()
	w.inbox.settleTime = time.Minute
	fx.pollAfter(w, 0)
	fx.pollAfter(w, 50*time.Minute)
	for name := range unterminated {
		if _, err := os.Stat(fx.joinPath("in/" + name)); err != nil {
			t.Errorf("%s was taken early: %v", name, err)
		}
	}
	fx.expectStates(strings.TrimSpace(strings.Repeat("FAILED ", len(terminated)))) // no route matches these names
	fx.pollAfter(w, 10*time.Minute)
	fx.expectStates(strings.TrimSpace(strings.Repeat("FAILED ", len(terminated)+len(unterminated))))
}
