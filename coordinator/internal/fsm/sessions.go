package fsm

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/kvstore"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	sessionIdleTimeoutNanos   = int64(10 * time.Minute)
	sessionCheckIntervalNanos = sessionIdleTimeoutNanos / 10
	// At maxSessions, a new session evicts the least recently used tenth.
	maxSessions          = 50_000
	maxRepliesPerSession = 1 << 18

	sessionPrefix = "s" // session id → Session
	replyPrefix   = "t" // session id, call number → Reply
)

// A sessionTable deduplicates retried calls. Replies are stored on disk. Memory holds
// only the numbers of the calls that have one, so that a first attempt needs no read.
type sessionTable struct {
	store         *kvstore.Store
	sessions      map[uint64]*session
	dirtySessions map[uint64]*session
}

type session struct {
	*fsmpb.Session
	// repliedCalls are the numbers of the calls with a stored reply, in ascending order.
	repliedCalls []uint64
}

func encodeSessionKey(sessionID uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte(sessionPrefix), sessionID)
}

func encodeReplyKey(sessionID, callNumber uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte(replyPrefix), sessionID), callNumber)
}

func loadSessionTable(store *kvstore.Store) *sessionTable {
	t := &sessionTable{store, map[uint64]*session{}, map[uint64]*session{}}
	// The prefixes are adjacent, so one scan visits every session and then every reply.
	store.Scan([]byte(sessionPrefix), []byte{replyPrefix[0] + 1}, func(key, value []byte) bool {
		sessionID := binary.BigEndian.Uint64(key[1:])
		if key[0] == sessionPrefix[0] {
			t.sessions[sessionID] = &session{Session: codec.Decode(value, new(fsmpb.Session))}
		} else {
			s := t.sessions[sessionID]
			s.repliedCalls = append(s.repliedCalls, binary.BigEndian.Uint64(key[9:]))
		}
		return true
	})
	return t
}

func (t *sessionTable) openSession(sessionID uint64, clock int64) {
	if t.sessions[sessionID] != nil {
		return
	}
	if len(t.sessions) >= maxSessions {
		var lastUseTimes []int64
		for _, s := range t.sessions {
			lastUseTimes = append(lastUseTimes, s.UsedAt)
		}
		slices.Sort(lastUseTimes)
		t.deleteSessionsUnusedSince(lastUseTimes[len(lastUseTimes)/10] + 1)
	}
	s := &session{Session: &fsmpb.Session{UsedAt: clock}}
	t.sessions[sessionID], t.dirtySessions[sessionID] = s, s
}

// beginCall refreshes the session of call. It returns the stored reply
// if call is a retry, an error if it must not be applied, and otherwise neither.
func (t *sessionTable) beginCall(call *pb.Call, clock int64) (*fsmpb.Reply, error) {
	s := t.sessions[call.Session]
	if s == nil {
		return nil, cause.New(cause.SessionEnded)
	}
	s.UsedAt, s.ForgetBelow = clock, max(s.ForgetBelow, call.ForgetBelow)
	t.dirtySessions[call.Session] = s
	for len(s.repliedCalls) > 0 && s.repliedCalls[0] < call.ForgetBelow {
		t.store.SingleDelete(encodeReplyKey(call.Session, s.repliedCalls[0]))
		s.repliedCalls = s.repliedCalls[1:]
	}
	if reply := t.getStoredReply(call); reply != nil {
		return reply, nil
	}
	if call.Number < s.ForgetBelow {
		return nil, cause.New(cause.CallForgotten, call.Number)
	}
	if len(s.repliedCalls) >= maxRepliesPerSession {
		return nil, cause.New(cause.TooManyResponses, maxRepliesPerSession)
	}
	return nil, nil
}

func (t *sessionTable) getStoredReply(call *pb.Call) *fsmpb.Reply {
	if s := t.sessions[call.GetSession()]; s != nil {
		if _, found := slices.BinarySearch(s.repliedCalls, call.Number); found {
			return codec.Decode(t.store.Get(encodeReplyKey(call.Session, call.Number)), new(fsmpb.Reply))
		}
	}
	return nil
}

func (t *sessionTable) storeReply(call *pb.Call, reply *fsmpb.Reply) {
	s := t.sessions[call.Session]
	i, _ := slices.BinarySearch(s.repliedCalls, call.Number)
	s.repliedCalls = slices.Insert(s.repliedCalls, i, call.Number)
	t.store.Set(encodeReplyKey(call.Session, call.Number), codec.Encode(reply))
}

// expireIdleSessions does nothing within sessionCheckIntervalNanos of lastCheckedAt. It returns the time of the latest check.
func (t *sessionTable) expireIdleSessions(lastCheckedAt, clock int64) int64 {
	if clock-lastCheckedAt < sessionCheckIntervalNanos {
		return lastCheckedAt
	}
	t.deleteSessionsUnusedSince(clock - sessionIdleTimeoutNanos)
	return clock
}

func (t *sessionTable) deleteSessionsUnusedSince(clock int64) {
	for sessionID, s := range t.sessions {
		if s.UsedAt >= clock {
			continue
		}
		for _, callNumber := range s.repliedCalls {
			t.store.SingleDelete(encodeReplyKey(sessionID, callNumber))
		}
		t.store.Delete(encodeSessionKey(sessionID))
		delete(t.sessions, sessionID)
		delete(t.dirtySessions, sessionID)
	}
}

func (t *sessionTable) flushSessions() {
	for sessionID, s := range t.dirtySessions {
		t.store.Set(encodeSessionKey(sessionID), codec.Encode(s.Session))
	}
	clear(t.dirtySessions)
}
