package e2e

import (
	"net/netip"
	"regexp"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/pki"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// The default ports may be in use, so the test reads the addresses from --help and does not bind them.
func TestDefaultsRequireLoopbackTLSAndToken(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 1)
	help := env.runSluice("coordinator", "--help")
	for _, flag := range []string{"--listen", "--http"} {
		match := regexp.MustCompile(`(?s)` + flag + ` HOST:PORT.*?\(default\s+"(.*?)"\)`).FindStringSubmatch(help)
		if match == nil || !must(netip.ParseAddrPort(match[1])).Addr().IsLoopback() {
			t.Errorf("the default of %s is not on loopback: %q", flag, match)
		}
	}

	url := must(pki.ParseURL(env.URL))
	for _, c := range []struct {
		transport    credentials.TransportCredentials
		token        string
		expectedCode codes.Code
	}{
		{credentials.NewTLS(url.NewTLSConfig()), url.Token, codes.OK},
		{credentials.NewTLS(url.NewTLSConfig()), "", codes.Unauthenticated},
		{insecure.NewCredentials(), url.Token, codes.Unavailable},
	} {
		conn := must(grpc.NewClient(env.cluster.Coordinators[0].Address, grpc.WithTransportCredentials(c.transport)))
		_, err := pb.NewQueueServiceClient(conn).ListQueues(metadata.AppendToOutgoingContext(env.ctx, "authorization", "Bearer "+c.token), &pb.ListQueuesRequest{})
		if conn.Close(); status.Code(err) != c.expectedCode {
			t.Errorf("got %v, expected %v", err, c.expectedCode)
		}
	}
}
