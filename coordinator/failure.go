package coordinator

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/kvstore"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
)

const (
	// A failed disk can block a goroutine indefinitely, so shutdown has a timeout.
	shutdownTimeout       = time.Minute
	failedShutdownTimeout = 3 * time.Second
)

// guardedState converts the panics of a corrupt or failed store into the store's failure, which stops the
// node. It implements raftnode.StateMachine.
type guardedState struct {
	*fsm.FSM
	store *kvstore.Store
	// writeMu is held until a panic is recorded, so that a half-applied entry is never committed.
	writeMu sync.Mutex
}

// recordPanic fails the store with a recovered value. A runtime error is a bug, and keeps its stack trace.
func (s *guardedState) recordPanic(value any) error {
	switch value := value.(type) {
	case nil:
		return nil
	case runtime.Error:
		panic(value)
	case error:
		return s.store.Fail(value)
	}
	return s.store.Abort(fmt.Errorf("%v", value))
}

func (s *guardedState) write(change func() error) (err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	defer func() {
		if failure := s.recordPanic(recover()); failure != nil {
			err = failure
		}
	}()
	if err := context.Cause(s.store.Context()); err != nil {
		return err
	}
	return change()
}

func (s *guardedState) Apply(entries []raftnode.Entry) (replies []any) {
	if err := s.write(func() error { replies = s.FSM.Apply(entries); return nil }); err != nil {
		panic(err) // as raftnode.StateMachine specifies
	}
	return replies
}

// Commit writes all applied entries to the store, and returns the index of the last one.
func (s *guardedState) Commit() (appliedIndex uint64, err error) {
	err = s.write(func() error { appliedIndex = s.FSM.Commit(); return nil })
	return appliedIndex, err
}

func (s *guardedState) Checkpoint(dir string) (uint64, error) {
	appliedIndex, err := s.Commit()
	if err != nil {
		return 0, err
	}
	return appliedIndex, s.store.Checkpoint(dir)
}

func (s *guardedState) Restore(dir string) error {
	return s.write(func() error { return s.FSM.Restore(dir) })
}

func (s *guardedState) VerifyFile(path string) error { return s.store.VerifyFile(path) }

func (s *guardedState) Close() error {
	_, _ = s.Commit() // store.Close returns the same error
	return s.store.Close()
}

// Read is FSM.Read, but exits the calling goroutine if the store has failed: the caller has no result to
// continue with, and the node is stopping.
func (s *guardedState) Read(read func(fsm.View)) {
	defer s.exitOnFailure()
	s.FSM.Read(func(v fsm.View) {
		if s.store.Context().Err() == nil {
			read(v)
		}
	})
}

// exitOnFailure must be deferred. It records a panic, and exits the goroutine if the store has failed.
func (s *guardedState) exitOnFailure() {
	if s.recordPanic(recover()) != nil || s.store.Context().Err() != nil {
		runtime.Goexit()
	}
}

// waitUnlessFailed returns the result of operation, or the cause of failureCtx if operation is still
// running failedShutdownTimeout after failureCtx is done.
func waitUnlessFailed(failureCtx context.Context, operation func() error) error {
	result := make(chan error, 1)
	go func() { result <- operation() }()
	select {
	case err := <-result:
		return err
	case <-failureCtx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(failedShutdownTimeout):
		return context.Cause(failureCtx)
	}
}

// shutDownWithTimeout is shutDown, but abandons the goroutines that storage has blocked.
func (c *Coordinator) shutDownWithTimeout() error {
	ctx := context.Background()
	if c.state != nil {
		ctx = c.state.store.Context()
	}
	ctx, cancel := context.WithTimeoutCause(ctx, shutdownTimeout,
		fmt.Errorf("shutdown has not finished in %v: check the disk of %s", shutdownTimeout, c.config.Dir))
	defer cancel()
	return waitUnlessFailed(ctx, c.shutDown)
}
