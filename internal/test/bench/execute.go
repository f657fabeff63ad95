package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/sluice/sluice/internal/test/localcluster"
)

// commandStats describes one run of a program, from start to exit.
type commandStats struct {
	elapsed         time.Duration
	peakMemoryBytes int64
	lineCount       int // on stdout
}

// runCommand runs cmd with its stdout redirected to a file. Afterwards, outside the measured time, it passes each line
// to checkLine, numbered from 1.
func (b *bench) runCommand(ctx context.Context, cmd *exec.Cmd, checkLine func(lineNumber int, line []byte) error) (stats commandStats, err error) {
	stdout, err := os.CreateTemp(b.runDirectory, "stdout")
	if err != nil {
		return stats, err
	}
	defer os.Remove(stdout.Name())
	defer stdout.Close()
	cmd.Stdout = stdout
	start := time.Now()
	process, err := localcluster.Spawn(cmd, filepath.Join(b.runDirectory, filepath.Base(cmd.Path)+".log"))
	if err != nil {
		return stats, err
	}
	defer process.Kill()
	if err := process.Wait(ctx); err != nil {
		return stats, err
	}
	stats.elapsed, stats.peakMemoryBytes = time.Since(start), process.PeakMemory()

	if _, err := stdout.Seek(0, io.SeekStart); err != nil {
		return stats, err
	}
	scanner := bufio.NewScanner(stdout)
	for scanner.Scan() {
		stats.lineCount++
		if err := checkLine(stats.lineCount, scanner.Bytes()); err != nil {
			return stats, fmt.Errorf("line %d from %s: %w", stats.lineCount, process, err)
		}
	}
	return stats, scanner.Err()
}

// findPeer returns the path of program. If it is not on PATH, micromamba installs condaPackage from conda-forge next to
// the sluice binary.
func (b *bench) findPeer(ctx context.Context, program, condaPackage string) (string, error) {
	prefix := filepath.Join(filepath.Dir(b.sluicePath), "peers", condaPackage)
	installedPath := filepath.Join(prefix, "bin", program)
	for _, candidate := range []string{program, installedPath} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	log.Printf("  installing %s in %s", condaPackage, prefix)
	output, err := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", condaPackage).CombinedOutput()
	if err != nil {
		log.Printf("  %v %s", err, output)
		return "", fmt.Errorf("put %s or micromamba on PATH", program)
	}
	return installedPath, nil
}

// newShell returns a shell with no cluster.
func (b *bench) newShell() *localcluster.Shell {
	return &localcluster.Shell{Binary: b.sluicePath, Dir: b.runDirectory}
}

// writeFile syncs the file, so that its writeback does not affect the next measurement.
func writeFile(path string, write func(*bufio.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(file, 1<<20)
	return errors.Join(write(w), w.Flush(), file.Sync(), file.Close())
}
