// Package e2e tests the real binary, as processes on loopback.
package e2e

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
)

// sluicePath is the path of sluice, which is built once for all tests.
var sluicePath string

// isRaceEnabled reports whether the tests were built with -race. buildPackages then passes -race too.
var isRaceEnabled = func() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}()

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == workerArgument {
		if err := runWorker(os.Args[2:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	dir, err := os.MkdirTemp("", "sluice-e2e-")
	if err != nil {
		log.Fatal(err)
	}
	sluicePath = filepath.Join(dir, "sluice")
	if runtime.GOOS == "windows" {
		sluicePath += ".exe"
	}
	// Tests kill most of their processes, so exit statuses do not reveal data races. Use the detector's log files.
	raceLogPrefix := filepath.Join(dir, "race")
	must(0, os.Setenv("GORACE", fmt.Sprintf("%s log_path='%s'", os.Getenv("GORACE"), raceLogPrefix)))
	status := 1
	if output, err := buildPackages(sluicePath, "../../../cmd/sluice"); err != nil {
		fmt.Printf("building sluice: %v\n%s", err, output)
	} else {
		status = m.Run()
	}
	for _, report := range must(filepath.Glob(raceLogPrefix + ".*")) {
		fmt.Printf("FAIL: a process that a test started had a data race:\n%s", must(os.ReadFile(report)))
		status = 1
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

func buildPackages(output, packages string) ([]byte, error) {
	return exec.Command("go", "build", fmt.Sprint("-race=", isRaceEnabled), "-o", output, packages).CombinedOutput()
}
