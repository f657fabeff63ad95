package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/test/localcluster"
)

func TestRunbookCommandsSucceed(t *testing.T) {
	requireSignals(t)
	t.Parallel()
	env := newTestEnv(t, 0)
	_, grpcurlErr := exec.LookPath("grpcurl")
	script := `umask 022; trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT` + "\n"
	page := string(must(os.ReadFile("../../../docs/operations.md")))
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(page, -1) {
		if grpcurlErr != nil && strings.Contains(block[1], "grpcurl") {
			t.Log("grpcurl is not on PATH, so its block is skipped; after `make tools`, `make test` finds it")
			continue
		}
		script += block[1]
	}

	bash := exec.CommandContext(env.ctx, "bash", "-exc", script)
	bash.Dir, bash.Env = env.Dir, env.Command(env.ctx).Env
	bash.Env = append(bash.Env, "PATH="+filepath.Dir(sluicePath)+string(filepath.ListSeparator)+os.Getenv("PATH"))
	for i, address := range must(localcluster.FreeAddresses(4)) {
		bash.Env = append(bash.Env, "ABCD"[i:i+1]+"="+address)
	}
	bash.Cancel, bash.WaitDelay = func() error { return bash.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	output, err := bash.CombinedOutput()
	if err != nil || !strings.Contains(string(output), `"record":{"word":"gate"},"result":"gate"`) {
		t.Fatalf("%v; the restored results should be in\n%s", err, output)
	}
	for _, secretPath := range []string{"cluster.key", "a/admin.url", "agent.url", "sluice.backup"} {
		if mode := must(os.Stat(filepath.Join(env.Dir, secretPath))).Mode(); mode.Perm() != 0o600 {
			t.Errorf("%s has mode %v", secretPath, mode)
		}
	}
	for _, logPath := range must(filepath.Glob(filepath.Join(env.Dir, "*.log"))) {
		if strings.Contains(string(must(os.ReadFile(logPath))), "slt_") {
			t.Errorf("%s contains a token", filepath.Base(logPath))
		}
	}
}
