package web

import (
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/flow/remote"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// permissions determine which controls a page shows. The cluster enforces access, not the page.
type permissions struct {
	CanSubmit      bool // submit and control jobs
	CanViewCluster bool // view the coordinators and agents
	CanViewFlows   bool // view definitions and files
	CanEditFlows   bool // change definitions
}

func getPermissions(token *pb.Token) permissions {
	role, hasAllQueues := token.GetRole(), len(token.GetQueues()) == 0
	canViewFlows := hasAllQueues || slices.Contains(token.GetQueues(), remote.Queue)
	return permissions{
		CanSubmit:      role == pb.Role_ROLE_SUBMIT || role == pb.Role_ROLE_ADMIN,
		CanViewCluster: hasAllQueues,
		CanViewFlows:   canViewFlows,
		CanEditFlows:   canViewFlows && role == pb.Role_ROLE_ADMIN,
	}
}

// requirePermission rejects a request early, before the user sends a file or fills in a form that the cluster would
// reject.
func (rc *requestContext) requirePermission(isPermitted bool, action string) error {
	if isPermitted {
		return nil
	}
	return client.ErrNotPermitted.Errorf("token %q with role %s is not permitted to %s", rc.token.Name, formatEnum(rc.token.Role), action)
}
