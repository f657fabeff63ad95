package leader

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/catalog/catalogpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// targetEntryBytes is the size up to which commands share a log entry.
const targetEntryBytes = 256 << 10

// Propose adds commands to the next commit. Unless it returns an error, onDone later
// receives the last command's reply and the first error of any. onDone must not block.
func (l *Leader) Propose(ctx context.Context, commands []*fsmpb.Command, onDone func(*fsmpb.Reply, error)) error {
	return l.commands.enqueue(ctx, newProposal(commands, onDone))
}

// ProposeChunks is Propose for the chunks of an upload.
func (l *Leader) ProposeChunks(ctx context.Context, chunks []*leasepb.Append, onDone func(*fsmpb.Reply, error)) error {
	return l.chunks.enqueue(ctx, newProposal(fsm.NewLeaseCommands(chunks), onDone))
}

func newProposal(commands []*fsmpb.Command, onDone func(*fsmpb.Reply, error)) *proposal {
	return &proposal{commands: commands, onDone: func(replies []*fsmpb.Reply, err error) {
		var lastReply *fsmpb.Reply
		for _, lastReply = range replies {
			err = cmp.Or(err, cause.FromProto(lastReply.Error))
		}
		onDone(lastReply, err)
	}}
}

// Commit is Propose that waits for the result.
func (l *Leader) Commit(ctx context.Context, commands ...*fsmpb.Command) (*fsmpb.Reply, error) {
	return proposeAndWait(ctx, l.commands, commands)
}

// CommitChunks is ProposeChunks that waits for the result.
func (l *Leader) CommitChunks(ctx context.Context, chunks []*leasepb.Append) error {
	_, err := proposeAndWait(ctx, l.chunks, fsm.NewLeaseCommands(chunks))
	return err
}

// CommitLeaseCommand commits an argument of fsm.NewLeaseCommand: at most once for each call, unless call is nil.
func (l *Leader) CommitLeaseCommand(ctx context.Context, call *pb.Call, message proto.Message) (*leasepb.Reply, error) {
	command := fsm.NewLeaseCommand(message)
	command.Call = call
	reply, err := l.Commit(ctx, command)
	return reply.GetLease(), err
}

// CommitCatalogWrites commits writes atomically: at most once for each call, unless call is nil.
func (l *Leader) CommitCatalogWrites(ctx context.Context, call *pb.Call, writes ...*catalogpb.Write) error {
	_, err := l.Commit(ctx, &fsmpb.Command{Call: call, Command: &fsmpb.Command_Catalog{Catalog: &catalogpb.Change{Writes: writes}}})
	return err
}

func proposeAndWait(ctx context.Context, queue *proposalQueue, commands []*fsmpb.Command) (*fsmpb.Reply, error) {
	var reply *fsmpb.Reply
	done := make(chan error, 1)
	if err := queue.enqueue(ctx, newProposal(commands, func(lastReply *fsmpb.Reply, err error) {
		reply = lastReply
		done <- err
	})); err != nil {
		return nil, err
	}
	select {
	case err := <-done:
		return reply, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// runChunkLoop commits the chunks of uploads until the term ends.
func (l *Leader) runChunkLoop() {
	for {
		select {
		case <-l.chunks.ready:
		case <-l.ctx.Done():
			return
		}
		if batch := l.chunks.takeBatch(); len(batch) > 0 {
			result, err := l.commit(listCommands(batch), l.config.Clock.Wall(), 0)
			l.chunks.completeBatch(batch, result.Replies, err)
		}
	}
}

// commit returns once commands are synced on a majority and applied locally. With
// none, it only advances the cluster clock. An error ends the leader.
func (l *Leader) commit(commands []*fsmpb.Command, wall int64, clockAdvance time.Duration) (fsm.ApplyResult, error) {
	entry := &fsmpb.Entry{Term: l.config.Term, ClockAdvanceNanos: int64(clockAdvance), Wall: wall}
	l.config.State.Read(func(v fsm.View) { entry.Version = v.CommandVersion })
	var entries [][]byte
	for len(entries) == 0 || len(commands) > 0 {
		count := 0
		for bytes := 0; count < len(commands) && bytes < targetEntryBytes; count++ {
			bytes += proto.Size(commands[count])
		}
		entry.Commands, commands = commands[:count], commands[count:]
		data, err := proto.Marshal(entry)
		if err != nil {
			panic(err) // every string in a command came through protobuf or was validated
		}
		entries, entry.ClockAdvanceNanos = append(entries, data), 0
	}
	result, err := l.config.Proposer.Propose(l.ctx, entries)
	if err != nil {
		l.resign()
	}
	return result, err
}
