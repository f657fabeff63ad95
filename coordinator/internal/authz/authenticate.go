package authz

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/catalog/catalogpb"
	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// The catalog stores a token under tokenKeyPrefix and its name: the hash of its secret, then a pb.Token.
const tokenKeyPrefix = "token/"

type tokenHash = [sha256.Size]byte

func decodeToken(entry *catalogpb.Entry) (tokenHash, *pb.Token) {
	token := new(pb.Token)
	if err := proto.Unmarshal(entry.Value[sha256.Size:], token); err != nil {
		panic(fmt.Sprintf("the stored state is corrupt: %s: %v", entry.Key, err))
	}
	return tokenHash(entry.Value), token
}

// GetBearerToken returns the secret in the values of an authorization header, or "".
func GetBearerToken(header []string) string {
	if len(header) == 0 {
		return ""
	}
	return strings.TrimPrefix(header[0], "Bearer ")
}

// An Authenticator identifies callers from a node's local state, so it works without a leader.
type Authenticator struct {
	State      fsm.Reader
	AdminToken string
	// Insecure makes every caller Root.
	Insecure bool
}

// Authenticate returns the holder of the token in the values of an authorization header.
func (a Authenticator) Authenticate(header []string) (*Caller, error) {
	return a.authenticateWith(header, a.findStoredToken)
}

func (a Authenticator) authenticateWith(header []string, findCaller func(tokenHash) *Caller) (*Caller, error) {
	if a.Insecure {
		return Root, nil
	}
	if len(header) == 0 {
		return nil, apierror.BadToken.Errorf(`the call has no token; send the header "authorization: Bearer TOKEN", with the token in DIR/admin.url`)
	}
	// Looking up a hash leaks nothing about the token through timing.
	switch caller := findCaller(pki.HashToken(GetBearerToken(header))); {
	case caller == nil:
		return nil, apierror.BadToken.Errorf("the token is unknown to this cluster, was revoked or has expired")
	case isExpired(caller.Token):
		return nil, newExpiredError(caller.Token)
	default:
		return caller, nil
	}
}

func (a Authenticator) findStoredToken(hash tokenHash) (caller *Caller) {
	const pageSize = 200
	if hash == pki.HashToken(a.AdminToken) {
		return Root
	}
	for afterKey, hasMore := "", true; hasMore && caller == nil; {
		a.State.Read(func(v fsm.View) {
			page := v.Catalog.List(tokenKeyPrefix, afterKey, pageSize)
			for _, entry := range page {
				if afterKey = entry.Key; tokenHash(entry.Value) == hash {
					_, token := decodeToken(entry)
					caller = newCaller(token)
				}
			}
			hasMore = len(page) == pageSize
		})
	}
	return caller
}
