// Package authz authenticates and authorizes RPCs: it identifies the holder of a token, and checks the
// token's role and queues against each method.
package authz

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A Caller is the holder of a token.
type Caller struct {
	*pb.Token
	// validity is cancelled, with the error as its cause, when the token expires or is revoked.
	validity context.Context
	revoke   context.CancelCauseFunc
}

// Root is the holder of the admin token that derives from the cluster key, which never expires.
var Root = &Caller{Token: &pb.Token{Name: "root", Role: pb.Role_ROLE_ADMIN}, validity: context.Background()}

func newCaller(token *pb.Token) *Caller {
	caller := &Caller{Token: token}
	caller.validity, caller.revoke = context.WithCancelCause(context.Background())
	return caller
}

func isExpired(token *pb.Token) bool {
	return token.ExpireTime != nil && !time.Now().Before(token.ExpireTime.AsTime())
}

func newExpiredError(token *pb.Token) error {
	return apierror.BadToken.Errorf("token %q expired at %s; ask an admin for another", token.Name, token.ExpireTime.AsTime().Format(time.RFC3339))
}

// Revoked returns a channel that is closed when the token expires or is revoked.
func (c *Caller) Revoked() <-chan struct{} { return c.validity.Done() }

// CheckValid returns an error once the token has expired or been revoked.
func (c *Caller) CheckValid() error { return context.Cause(c.validity) }

// BindContext returns a child of ctx that is cancelled when the token expires or is revoked.
func (c *Caller) BindContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if c == Root {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.validity, func() { cancel(c.CheckValid()) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// AuthorizeMethod rejects a method that the caller's role does not cover.
func (c *Caller) AuthorizeMethod(method string) error {
	if Permissions[method].Allows(c.Role) {
		return nil
	}
	role := strings.ToLower(strings.TrimPrefix(c.Role.String(), "ROLE_"))
	return apierror.NotPermitted.Errorf("token %q has the role %s, which may not call %s", c.Name, role, path.Base(method))
}

// IsScoped reports whether the token is limited to some queues.
func (c *Caller) IsScoped() bool { return len(c.Queues) > 0 }

// CanAccessQueue reports whether a queue is within the token's scope.
func (c *Caller) CanAccessQueue(queue string) bool {
	return !c.IsScoped() || slices.Contains(c.Queues, queue)
}

// CanReadCluster reports whether the caller may see the cluster's status and metrics.
func (c *Caller) CanReadCluster() bool { return readers.contains(c.Role) && !c.IsScoped() }

// AuthorizeQueue rejects a queue outside the token's scope.
func (c *Caller) AuthorizeQueue(queue string) error {
	if c.CanAccessQueue(queue) {
		return nil
	}
	return cmp.Or(validation.CheckQueueName(queue), c.newScopeError("queue "+queue))
}

func (c *Caller) newScopeError(resource string) error {
	return apierror.NotPermitted.Errorf("token %q has no access to %s; it is limited to: %s", c.Name, resource, strings.Join(c.Queues, ", "))
}
