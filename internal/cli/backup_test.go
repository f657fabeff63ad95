package cli

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A failingConn fails its first failureCount streams with a leader change, after more bytes than a complete backup has.
type failingConn struct {
	grpc.ClientConnInterface
	failureCount int
}

func (conn *failingConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := conn.ClientConnInterface.NewStream(ctx, desc, method, opts...)
	if conn.failureCount--; conn.failureCount >= 0 {
		stream = &failingStream{ClientStream: stream}
	}
	return stream, err
}

type failingStream struct {
	grpc.ClientStream
	hasSentData bool
}

func (s *failingStream) RecvMsg(message any) error {
	if s.hasSentData {
		return apierror.OutcomeUnknown.Errorf("the leader changed")
	}
	s.hasSentData, message.(*pb.BackupResponse).Data = true, make([]byte, 1<<20)
	return nil
}

func TestBackupRestartsOnLeaderChange(t *testing.T) {
	node, err := coordinator.Start(coordinator.Config{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	directClient, err := node.Connect()
	if err != nil {
		t.Fatal(err)
	}
	defer directClient.Close()
	runBackup := func(failureCount int) (path string, size int64, err error) {
		cmd, apiClient := new(cobra.Command), client.New(&failingConn{directClient.Conn(), failureCount})
		defer apiClient.Close()
		cmd.SetContext(t.Context())
		cmd.SetErr(io.Discard)
		path = filepath.Join(t.TempDir(), "backup")
		size, err = saveBackup(cmd, apiClient, path)
		return path, size, err
	}

	path, size, err := runBackup(maxBackupAttempts - 1)
	backup, _ := os.ReadFile(path)
	if err != nil || int64(len(backup)) != size {
		t.Fatalf("%d of %d bytes, and %v", len(backup), size, err)
	}
	if err := coordinator.Restore(t.TempDir(), bytes.NewReader(backup)); err != nil {
		t.Error(err)
	}

	path, _, err = runBackup(maxBackupAttempts)
	remainingFiles, _ := os.ReadDir(filepath.Dir(path))
	if getExitStatus(err) != exitUnreachable || !strings.Contains(getErrorMessage(err), "no backup was written") || len(remainingFiles) > 0 {
		t.Errorf("got %v, and the files %v", err, remainingFiles)
	}
}
