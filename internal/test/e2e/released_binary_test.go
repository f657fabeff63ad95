package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/test/localcluster"
)

// releasedCommit is the release from which the upgrade tests start. The Makefile names it too.
const releasedCommit = "8c54828"

// requireReleasedBinary returns the path of sluice as built from releasedCommit.
// It skips the test if the checkout's git history lacks that commit.
func requireReleasedBinary(t *testing.T) string {
	t.Helper()
	if output, err := exec.Command("git", "cat-file", "-e", releasedCommit+"^{commit}").CombinedOutput(); err != nil {
		t.Skipf("building the released binary needs git and commit %s in this checkout's history: %v: %s", releasedCommit, err, output)
	}
	path, err := buildReleasedBinary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var buildReleasedBinary = sync.OnceValues(func() (string, error) {
	sourceDirectory, err := extractReleasedSource()
	if err != nil {
		return "", fmt.Errorf("extract commit %s: %w", releasedCommit, err)
	}
	path := filepath.Join(filepath.Dir(sluicePath), "released", filepath.Base(sluicePath))
	cmd := exec.Command("go", "-C", sourceDirectory, "build", "-buildvcs=false", "-o", path, "./cmd/sluice")
	if isRaceEnabled {
		// A data race in released code cannot be fixed, so it is built as it was shipped.
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build commit %s in %s: %w\n%s", releasedCommit, sourceDirectory, err, output)
	}
	return path, nil
})

// extractReleasedSource returns a directory that holds releasedCommit. The path
// is the same for every test run, because Go's build cache is keyed by it.
func extractReleasedSource() (string, error) {
	cacheDirectory, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sourceDirectory := filepath.Join(cacheDirectory, "sluice-source-"+releasedCommit)
	if fileExists(sourceDirectory) {
		return sourceDirectory, nil
	}
	zipped, err := exec.Command("git", "-C", "../../..", "archive", "--format=zip", releasedCommit).Output()
	if err != nil {
		return "", err
	}
	archive, err := zip.NewReader(bytes.NewReader(zipped), int64(len(zipped)))
	if err != nil {
		return "", err
	}
	stagingDirectory := fmt.Sprint(sourceDirectory, ".", os.Getpid())
	defer os.RemoveAll(stagingDirectory)
	if err := os.CopyFS(stagingDirectory, archive); err != nil {
		return "", err
	}
	// The rename fails harmlessly if a concurrent test run finished first.
	if err := os.Rename(stagingDirectory, sourceDirectory); err != nil && !fileExists(sourceDirectory) {
		return "", err
	}
	return sourceDirectory, nil
}

// restartWith stops a coordinator gracefully, starts it with the given binary, and waits until the cluster is healthy.
func (env *testEnv) restartWith(node *localcluster.Coordinator, executable string) error {
	if err := node.Stop(env.ctx); err != nil {
		return err
	}
	if err := node.RestartWith(executable); err != nil {
		return err
	}
	return env.cluster.WaitUntilHealthy(env.ctx)
}

const releasedDefinitions = `
schemas:
  s: {fields: [{name: n, type: integer}, {name: text}]}
mappings:
  m: {text: upper(text)}
targets:
  file: {path: "{{file.name}}.csv"}
flows:
  all: {source_schema: s, mapping: m, target_schema: s, outputs: [{target: file}]}
routes:
  - {name: all, pattern: "routed%", flow: all}
`

func newReleasedFlowEnv(t *testing.T, coordinatorCount int) *testEnv {
	env := newTestEnvWithBinary(t, requireReleasedBinary(t), coordinatorCount)
	env.requireNoError(os.Mkdir(filepath.Join(env.Dir, "inbox"), 0o777))
	env.writeFile("flows.yaml", releasedDefinitions)
	return env
}
