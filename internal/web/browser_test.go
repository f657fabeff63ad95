package web_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// browserTimeout is long enough that only a hung test reaches it.
const browserTimeout = 8 * time.Minute

// A browserTab is a tab of headless Chromium. It accepts every dialog, and fails the test if a script throws or
// violates the content security policy.
type browserTab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T, link string) *browserTab {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("the browser tests need chromium on PATH")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.StartTimeout(browserTimeout),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancel := context.WithTimeout(context.Background(), browserTimeout)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	tab := &browserTab{t: t}
	tab.ctx, cancel = chromedp.NewContext(ctx, chromedp.WithListener(func(event any) {
		switch e := event.(type) {
		case *page.EventJavascriptDialogOpening:
			go func() {
				_, _ = chromedp.Call(tab.ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: true})
			}()
		case *runtime.EventExceptionThrown:
			t.Errorf("a script threw: %s", e.ExceptionDetails.Exception.Description)
		case *log.EventEntryAdded:
			if e.Entry.Source == log.EntrySourceSecurity {
				t.Error(e.Entry.Text)
			}
		}
	}))
	t.Cleanup(cancel)
	tab.runActions(chromedp.Navigate(link))
	return tab
}

func (tab *browserTab) runActions(actions ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	if err := chromedp.Do(tab.ctx, actions...); err != nil {
		tab.t.Fatal(err)
	}
}

// waitUntil polls a JavaScript condition until it is true on a loaded page. It tolerates navigation.
func (tab *browserTab) waitUntil(format string, args ...any) {
	tab.t.Helper()
	condition, pageText := fmt.Sprintf(format, args...), ""
	for tick := time.Tick(50 * time.Millisecond); tab.ctx.Err() == nil; <-tick {
		text, err := chromedp.Run(tab.ctx, chromedp.Evaluate[string](`document.readyState == "complete" && (`+condition+`) ? "yes" : document.body.innerText`))
		if text == "yes" {
			return
		} else if err == nil {
			pageText = text
		}
	}
	tab.t.Fatalf("timed out waiting for: %s\nThe page shows:\n%s", condition, pageText)
}

func (tab *browserTab) waitForText(text string) {
	tab.t.Helper()
	tab.waitUntil(`document.body.innerText.includes(%q)`, text)
}

// clickControl clicks the link, button or summary with the given text or ARIA label.
func (tab *browserTab) clickControl(text string) {
	tab.t.Helper()
	findExpression := fmt.Sprintf(`[...document.querySelectorAll("a, button, summary")].find(e => (e.ariaLabel ?? e.textContent) == %q && !e.closest("[aria-busy]"))`, text)
	tab.waitUntil("%s", findExpression)
	tab.runActions(chromedp.Click(chromedp.JSPath(findExpression)))
}

// fillField sets the value of the named input or select element, and dispatches its events.
func (tab *browserTab) fillField(name, value string) {
	tab.t.Helper()
	field := fmt.Sprintf(`document.querySelector("[name=%s]")`, name)
	tab.waitUntil(`%s && (%[1]s.value = %q, ["input", "change"].map(type => %[1]s.dispatchEvent(new Event(type, {bubbles: true}))))`, field, value)
}

// focusAndType presses Tab until the focus is on the control with this name, label or text, and then types keys.
func (tab *browserTab) focusAndType(control, keys string) {
	tab.t.Helper()
	matchFunction := fmt.Sprintf(`(e => [e.name, e.ariaLabel, e.textContent].includes(%q))`, control)
	tab.waitUntil(`[...document.querySelectorAll("a, button, input")].some(%s) && !document.querySelector("form[aria-busy]")`, matchFunction)
	for range 100 {
		if must(chromedp.Run(tab.ctx, chromedp.Evaluate[bool](matchFunction+`(document.activeElement)`))) {
			tab.runActions(chromedp.KeyEvent(keys))
			return
		}
		tab.runActions(chromedp.KeyEvent(kb.Tab))
	}
	tab.t.Fatalf("100 Tab presses did not focus %q", control)
}

// dropFiles simulates a drag and drop of files onto the page.
func (tab *browserTab) dropFiles(paths ...string) {
	data := &input.DragData{Items: []*input.DragDataItem{}, Files: paths, DragOperationsMask: 1}
	for _, eventType := range []input.DispatchDragEventType{"dragEnter", "dragOver", "drop"} {
		must(chromedp.Call(tab.ctx, input.DispatchDragEvent, input.DispatchDragEventParams{Type: eventType, X: 300, Y: 200, Data: data}))
	}
}
