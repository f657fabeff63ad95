package fsm

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// NewLeaseCommand wraps a leasepb.Command, or the message of one of its variants, for the log.
func NewLeaseCommand(message proto.Message) *fsmpb.Command {
	command := new(leasepb.Command)
	switch m := message.(type) {
	case *leasepb.Command:
		command = m
	case *leasepb.SetClusterId:
		command.Command = &leasepb.Command_SetClusterId{SetClusterId: m}
	case *leasepb.PutQueue:
		command.Command = &leasepb.Command_PutQueue{PutQueue: m}
	case *pb.BeginUploadRequest:
		command.Command = &leasepb.Command_Begin{Begin: m}
	case *leasepb.Append:
		command.Command = &leasepb.Command_Append{Append: m}
	case *leasepb.Commit:
		command.Command = &leasepb.Command_Commit{Commit: m}
	case *leasepb.Add:
		command.Command = &leasepb.Command_Add{Add: m}
	case *leasepb.Control:
		command.Command = &leasepb.Command_Control{Control: m}
	case *leasepb.Edit:
		command.Command = &leasepb.Command_Edit{Edit: m}
	case *leasepb.Grant:
		command.Command = &leasepb.Command_Grant{Grant: m}
	case *leasepb.Renew:
		command.Command = &leasepb.Command_Renew{Renew: m}
	case *leasepb.Release:
		command.Command = &leasepb.Command_Release{Release: m}
	case *leasepb.Expire:
		command.Command = &leasepb.Command_Expire{Expire: m}
	case *leasepb.Reclaim:
		command.Command = &leasepb.Command_Reclaim{Reclaim: m}
	default:
		panic(fmt.Sprintf("%T is not a lease command", message))
	}
	return &fsmpb.Command{Command: &fsmpb.Command_Lease{Lease: command}}
}

// NewLeaseCommands applies NewLeaseCommand to each of messages.
func NewLeaseCommands[M proto.Message](messages []M) []*fsmpb.Command {
	commands := make([]*fsmpb.Command, len(messages))
	for i, message := range messages {
		commands[i] = NewLeaseCommand(message)
	}
	return commands
}
