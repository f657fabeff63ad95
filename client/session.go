package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxCachedResponses is half of the responses that a coordinator caches for a session. When one slow call
// prevents that many from being evicted, later calls use a new session.
const maxCachedResponses = 1 << 17

// retryMutation retries attempt with one call number, so that it takes effect at most once.
func (c *retryingConn) retryMutation(ctx context.Context, attempt func(*pb.Call) error) error {
	var (
		s                *session
		call             *pb.Call
		isOutcomeUnknown bool // an attempt may have been committed
	)
	defer func() {
		if s != nil {
			s.finishCall(call)
		}
	}()
	err := c.retryCall(ctx, func() (err error) {
		if s == nil {
			if s, err = c.getSession(ctx); err != nil {
				return err
			}
			call = s.beginCall()
		}
		err = attempt(call)
		switch {
		case errors.Is(err, apierror.SessionEnded):
			s.isRetired.Store(true)
			if isOutcomeUnknown {
				return err
			}
			s = nil
			return apierror.NoLeader.Errorf("%v", err) // nothing was committed, so retry in a new session
		case isRetryable(err) && !errors.Is(err, apierror.NoLeader):
			isOutcomeUnknown = true
		}
		return err
	})
	if errors.Is(err, apierror.SessionEnded) {
		return apierror.OutcomeUnknown.Errorf("a response was lost and its session has expired, so the change may or may not have been made")
	}
	if unreachableErr, ok := errors.AsType[*UnreachableError](err); ok {
		unreachableErr.OutcomeUnknown = isOutcomeUnknown
	}
	return err
}

// sessionManager holds the session that new calls use.
type sessionManager struct {
	current  atomic.Pointer[session]
	openLock *semaphore.Weighted // a mutex whose acquisition can be cancelled
}

func (c *retryingConn) getSession(ctx context.Context) (*session, error) {
	if s := c.sessions.current.Load(); s.isUsable() {
		return s, nil
	}
	if err := c.sessions.openLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.sessions.openLock.Release(1)
	if s := c.sessions.current.Load(); s.isUsable() {
		return s, nil
	}
	var response pb.OpenSessionResponse
	if err := c.invokeOnce(ctx, pb.SessionService_OpenSession_FullMethodName, &pb.OpenSessionRequest{}, &response, nil); err != nil {
		return nil, err
	}
	s := &session{id: response.Session, oldestNumber: 1}
	c.sessions.current.Store(s)
	return s, nil
}

// A session assigns sequence numbers to calls, and tracks which of them may still be retried.
type session struct {
	id        uint64
	isRetired atomic.Bool

	mu           sync.Mutex
	oldestNumber uint64 // the lowest sequence number that is still in flight
	isFinished   []bool // indexed by sequence number minus oldestNumber
}

func (s *session) isUsable() bool { return s != nil && !s.isRetired.Load() }

func (s *session) beginCall() *pb.Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	number := s.oldestNumber + uint64(len(s.isFinished))
	s.isFinished = append(s.isFinished, false)
	if len(s.isFinished) >= maxCachedResponses {
		s.isRetired.Store(true)
	}
	return &pb.Call{Session: s.id, Number: number, ForgetBelow: s.oldestNumber}
}

func (s *session) finishCall(call *pb.Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isFinished[call.Number-s.oldestNumber] = true
	for len(s.isFinished) > 0 && s.isFinished[0] {
		s.isFinished = s.isFinished[1:]
		s.oldestNumber++
	}
}
