package api

import (
	"cmp"
	"context"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/authz"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An Interceptor authenticates, authorizes and audits every call.
type Interceptor struct {
	keyring        *authz.Keyring
	scopes         authz.ScopeChecker
	disk           DiskMonitor
	logger         *slog.Logger
	startGoroutine func(func())
	onCallEnded    func(method string, err error)
}

// callInfo holds the caller and the session call parsed from the request headers.
type callInfo struct {
	caller *authz.Caller
	call   *pb.Call // nil without a session
}

type callInfoKey struct{}

func getCaller(ctx context.Context) *authz.Caller { return ctx.Value(callInfoKey{}).(callInfo).caller }

// getCall returns the session and number under which the call's change is committed, or nil.
func getCall(ctx context.Context) *pb.Call { return ctx.Value(callInfoKey{}).(callInfo).call }

// withCall returns a context for which getCall returns call, which may be nil.
func withCall(ctx context.Context, call *pb.Call) context.Context {
	return context.WithValue(ctx, callInfoKey{}, callInfo{getCaller(ctx), call})
}

// authorizeCall checks a call's token, role and session header. The caller is set if the token is valid.
func (i *Interceptor) authorizeCall(ctx context.Context, method string) (info callInfo, err error) {
	if info.caller, err = i.keyring.Authenticate(metadata.ValueFromIncomingContext(ctx, rpc.AuthorizationHeader)); err != nil {
		return info, err
	}
	if header := metadata.ValueFromIncomingContext(ctx, rpc.CallHeader); len(header) > 0 {
		info.call = new(pb.Call)
		if err := proto.Unmarshal([]byte(header[0]), info.call); err != nil {
			return info, apierror.InvalidRequest.Errorf("the %s header is not a sluice.v1.Call: %v", rpc.CallHeader, err)
		}
	}
	return info, info.caller.AuthorizeMethod(method)
}

// checkMessage rejects a request, or a message of a stream, that the caller may not send now.
func (i *Interceptor) checkMessage(caller *authz.Caller, method string, message any) error {
	err := i.scopes.AuthorizeMessage(caller, method, message)
	if err == nil && authz.Permissions[method].Kind == authz.AddsRecords {
		return i.disk.CheckRecordsAllowed()
	}
	return err
}

// finishCall records a call that has ended, and returns the error for its caller.
func (i *Interceptor) finishCall(caller *authz.Caller, method string, request any, err error) error {
	if caller != nil {
		if err != nil {
			err = cmp.Or(caller.CheckValid(), err)
		}
		logAudit(i.logger, caller, method, request, err)
	}
	i.onCallEnded(method, err)
	return limitErrorSize(cliHints.AnnotateError(err))
}

// limitErrorSize returns err, or a shortened copy if its status would not fit in gRPC's trailers.
func limitErrorSize(err error) error {
	if err == nil {
		return nil
	}
	encoded := status.Convert(err).Proto()
	truncated := apierror.TruncateMessage(encoded.Message)
	if truncated == encoded.Message {
		return err
	}
	encoded.Message = truncated
	return status.ErrorProto(encoded)
}

// InterceptUnary is a grpc.UnaryServerInterceptor.
func (i *Interceptor) InterceptUnary(ctx context.Context, request any, server *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
	info, err := i.authorizeCall(ctx, server.FullMethod)
	if err == nil {
		err = i.checkMessage(info.caller, server.FullMethod, request)
	}
	if err == nil {
		ctx, cancel := info.caller.BindContext(context.WithValue(ctx, callInfoKey{}, info))
		defer cancel()
		response, err = handler(ctx, request)
	}
	return response, i.finishCall(info.caller, server.FullMethod, request, err)
}

// InterceptStream runs a stream's handler for as long as its token is valid.
func (i *Interceptor) InterceptStream(service any, stream grpc.ServerStream, method string, handler grpc.StreamHandler) error {
	info, err := i.authorizeCall(stream.Context(), method)
	if err != nil {
		return i.finishCall(info.caller, method, nil, err)
	}
	info.call = nil // a stream's messages carry their own
	ctx, cancel := info.caller.BindContext(context.WithValue(stream.Context(), callInfoKey{}, info))
	defer cancel()
	// A handler that is blocked in Send or Recv wakes only when this returns, so it needs its own goroutine.
	result := make(chan error, 1)
	i.startGoroutine(func() {
		err := leader.ErrOutcomeUnknown // if a read of a failed state ends the goroutine
		defer func() { result <- err }()
		err = handler(service, &authorizedStream{stream, ctx, i, info.caller, method})
	})
	select {
	case err = <-result:
	case <-info.caller.Revoked():
		err = info.caller.CheckValid()
	}
	return i.finishCall(info.caller, method, nil, err)
}

// An authorizedStream checks each message as a unary request is checked.
type authorizedStream struct {
	grpc.ServerStream
	ctx         context.Context
	interceptor *Interceptor
	caller      *authz.Caller
	method      string
}

func (s *authorizedStream) Context() context.Context { return s.ctx }

func (s *authorizedStream) RecvMsg(message any) error {
	receiveErr := s.ServerStream.RecvMsg(message)
	if err := cmp.Or(s.caller.CheckValid(), receiveErr); err != nil {
		return err
	}
	return s.interceptor.checkMessage(s.caller, s.method, message)
}
