package dashboard_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/coordinator/dashboard"
)

func ExampleNew() {
	node, err := coordinator.Start(coordinator.Config{Dir: "data", HTTP: "127.0.0.1:7421", Dashboard: dashboard.New()})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	fmt.Println("Sign in at", node.SignInLink())
}

// This file imports only public packages, as an embedding program must.
func TestEmbeddedCoordinatorServesDashboard(t *testing.T) {
	node, err := coordinator.Start(coordinator.Config{Dir: t.TempDir(), HTTP: "127.0.0.1:0", Dashboard: dashboard.New()})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	admin, err := node.Connect()
	if err != nil {
		t.Fatal(err)
	}
	defer admin.Close()
	if _, err := client.SubmitSlice(t.Context(), admin, "embedded-queue", []map[string]int{{"n": 1}}); err != nil {
		t.Fatal(err)
	}

	jar, err := cookiejar.New(nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := (&http.Client{Jar: jar}).Get(node.SignInLink())
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK || !strings.Contains(string(page), "embedded-queue") {
		t.Errorf("got status %d and error %v, expected a page that lists embedded-queue:\n%s", response.StatusCode, err, page)
	}
}
