package web

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A requestContext is one HTTP request, with an API client that sends the user's token.
type requestContext struct {
	*client.Client
	ctx   context.Context
	w     http.ResponseWriter
	r     *http.Request
	token *pb.Token // nil until the cluster has accepted the token
}

// authenticate validates the token with the cluster on every request, so revocation takes effect immediately.
func (s *server) authenticate(handle func(*requestContext) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn := bearerConn{api: s.api}
		if cookie, err := r.Cookie(getCookieName(r)); err == nil {
			conn.token, _ = s.sealer.Open(pki.Cookie, cookie.Value, time.Now())
		}
		rc := &requestContext{Client: client.New(conn), ctx: r.Context(), w: w, r: r}
		defer rc.Close()
		authCtx, cancel := context.WithTimeout(rc.ctx, pageTimeout)
		defer cancel()
		caller, err := pb.NewTokenServiceClient(conn).WhoAmI(authCtx, &pb.WhoAmIRequest{})
		if rc.token = caller.GetToken(); err == nil {
			err = handle(rc)
		}
		if err != nil {
			rc.writeError(apierror.FromStatus(err))
		}
	})
}

func (rc *requestContext) getParameter(name string) string { return rc.r.FormValue(name) }

// A bearerConn attaches token, unless it is empty, to every call.
type bearerConn struct {
	api   grpc.ClientConnInterface
	token string
}

func (c bearerConn) attachToken(ctx context.Context) context.Context {
	if c.token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.token)
}

func (c bearerConn) Invoke(ctx context.Context, method string, request, response any, opts ...grpc.CallOption) error {
	return c.api.Invoke(c.attachToken(ctx), method, request, response, opts...)
}

func (c bearerConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.api.NewStream(c.attachToken(ctx), desc, method, opts...)
}
