package authz

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/catalog/catalogpb"
	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const maxTokens = 10_000

// A CatalogWriter commits writes to the catalog, at most once for each call.
type CatalogWriter interface {
	CommitCatalogWrites(ctx context.Context, call *pb.Call, writes ...*catalogpb.Write) error
}

// A Keyring is the leader's cache of the catalog's tokens. Authentication needs no read from the store, and
// revoking a token cancels the calls that use it.
type Keyring struct {
	authenticator Authenticator
	writer        CatalogWriter

	mu         sync.RWMutex
	byHash     map[tokenHash]*Caller
	hashByName map[string]tokenHash
}

// NewKeyring loads the tokens at the start of a term.
func NewKeyring(authenticator Authenticator, writer CatalogWriter) *Keyring {
	k := &Keyring{
		authenticator: authenticator, writer: writer,
		byHash: map[tokenHash]*Caller{pki.HashToken(authenticator.AdminToken): Root}, hashByName: map[string]tokenHash{},
	}
	authenticator.State.Read(func(v fsm.View) {
		// Concurrent calls can create a few more than maxTokens.
		for _, entry := range v.Catalog.List(tokenKeyPrefix, "", 2*maxTokens) {
			k.addEntry(entry)
		}
	})
	return k
}

func (k *Keyring) addEntry(entry *catalogpb.Entry) {
	hash, token := decodeToken(entry)
	k.byHash[hash], k.hashByName[token.Name] = newCaller(token), hash
}

// Authenticate returns the holder of the token in the values of an authorization header.
func (k *Keyring) Authenticate(header []string) (*Caller, error) {
	return k.authenticator.authenticateWith(header, func(hash tokenHash) *Caller {
		k.mu.RLock()
		defer k.mu.RUnlock()
		return k.byHash[hash]
	})
}

// CreateToken stores a token with the hash of its secret.
func (k *Keyring) CreateToken(ctx context.Context, call *pb.Call, token *pb.Token, secret string) error {
	k.mu.RLock()
	tokenCount := len(k.hashByName)
	k.mu.RUnlock()
	switch {
	case k.authenticator.Insecure:
		return apierror.WrongState.Errorf("this cluster runs with --insecure and checks no token; start it without that flag first")
	case tokenCount >= maxTokens:
		return apierror.LimitReached.Errorf("the cluster has reached the limit of %d tokens; revoke some", maxTokens)
	}
	hash := pki.HashToken(secret)
	value, err := proto.MarshalOptions{}.MarshalAppend(hash[:], token)
	if err != nil {
		return err
	}
	k.deleteIfExpired(ctx, token.Name)
	err = k.commitWrite(ctx, call, &catalogpb.Write{Key: tokenKeyPrefix + token.Name, Value: value, IfVersion: new(uint64)})
	if errors.Is(err, apierror.Conflict) {
		return apierror.AlreadyExists.Errorf("token %q exists; choose another name, or revoke it first", token.Name)
	}
	return err
}

// RevokeToken deletes a token, and cancels its calls.
func (k *Keyring) RevokeToken(ctx context.Context, call *pb.Call, name string) error {
	var existsOrIsRetry bool
	k.authenticator.State.Read(func(v fsm.View) {
		existsOrIsRetry = v.Catalog.Get(tokenKeyPrefix+name) != nil || v.GetStoredReply(call) != nil
	})
	if !existsOrIsRetry {
		return apierror.NotFound.Errorf("no token %q; `sluice token list` shows the tokens", name)
	}
	return k.commitWrite(ctx, call, &catalogpb.Write{Key: tokenKeyPrefix + name, Delete: true})
}

// ListTokens returns the unexpired tokens among the pageSize tokens that follow afterName. lastName is
// empty after the last page.
func (k *Keyring) ListTokens(afterName string, pageSize int) (tokens []*pb.Token, lastName string) {
	k.authenticator.State.Read(func(v fsm.View) {
		for i, entry := range v.Catalog.List(tokenKeyPrefix, tokenKeyPrefix+afterName, pageSize) {
			_, token := decodeToken(entry)
			if !isExpired(token) {
				tokens = append(tokens, token)
			}
			if i == pageSize-1 {
				lastName = token.Name
			}
		}
	})
	return tokens, lastName
}

// commitWrite commits a write to a token's entry, and updates the keyring from the catalog.
// It ignores the cancellation of ctx, or a revoked token could stay in the keyring.
func (k *Keyring) commitWrite(ctx context.Context, call *pb.Call, write *catalogpb.Write) error {
	err := k.writer.CommitCatalogWrites(context.WithoutCancel(ctx), call, write)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.authenticator.State.Read(func(v fsm.View) { k.replaceEntry(write.Key[len(tokenKeyPrefix):], v.Catalog.Get(write.Key)) })
	return err
}

// replaceEntry makes the keyring match the catalog's entry for a name, which may be nil.
func (k *Keyring) replaceEntry(name string, entry *catalogpb.Entry) {
	if hash, exists := k.hashByName[name]; exists {
		if entry != nil && tokenHash(entry.Value) == hash {
			return
		}
		if caller := k.byHash[hash]; isExpired(caller.Token) {
			caller.revoke(newExpiredError(caller.Token))
		} else {
			caller.revoke(apierror.BadToken.Errorf("token %q was revoked", name))
		}
		delete(k.byHash, hash)
		delete(k.hashByName, name)
	}
	if entry != nil {
		k.addEntry(entry)
	}
}

// DeleteExpiredTokens cancels the calls of expired tokens, and deletes the tokens.
func (k *Keyring) DeleteExpiredTokens(ctx context.Context) {
	var names []string
	k.mu.RLock()
	for _, caller := range k.byHash {
		if isExpired(caller.Token) {
			caller.revoke(newExpiredError(caller.Token))
			names = append(names, caller.Name)
		}
	}
	k.mu.RUnlock()
	for _, name := range names {
		k.deleteIfExpired(ctx, name)
	}
}

func (k *Keyring) deleteIfExpired(ctx context.Context, name string) {
	var deletion *catalogpb.Write
	k.authenticator.State.Read(func(v fsm.View) {
		if entry := v.Catalog.Get(tokenKeyPrefix + name); entry != nil {
			if _, token := decodeToken(entry); isExpired(token) {
				deletion = &catalogpb.Write{Key: entry.Key, Delete: true, IfVersion: &entry.Version}
			}
		}
	})
	if deletion != nil {
		_ = k.commitWrite(ctx, nil, deletion) // fails only after a concurrent write, or at the end of the term
	}
}
