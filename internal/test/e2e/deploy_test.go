package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/test/localcluster"
)

func readDeployFile(name string) string { return string(must(os.ReadFile("../../../deploy/" + name))) }

// A simulatedHost replaces a host or container. Its replacer maps paths to the test's directory, and ports to loopback.
type simulatedHost struct {
	*testEnv
	dataDirectory, httpAddress string
	replacer                   *strings.Replacer
}

// newSimulatedHosts returns a host for each of hostNames. They share one testEnv.
func newSimulatedHosts(t *testing.T, hostNames ...string) (hosts []simulatedHost) {
	env := newTestEnv(t, 0)
	env.runSluice("cluster", "keygen", "--out", "cluster.key")
	addresses := must(localcluster.FreeAddresses(2 * len(hostNames)))
	for i, hostName := range hostNames {
		h := simulatedHost{testEnv: env, dataDirectory: filepath.Join(env.Dir, hostName), httpAddress: addresses[len(hostNames)+i]}
		replacements := []string{"0.0.0.0:7420", addresses[i], "0.0.0.0:7421", h.httpAddress, "/data", h.dataDirectory, "/var/lib/sluice", h.dataDirectory, "/run/secrets", env.Dir}
		for k, peerName := range hostNames {
			replacements = append(replacements, peerName+":7420", addresses[k])
		}
		h.replacer = strings.NewReplacer(replacements...)
		hosts = append(hosts, h)
	}
	return hosts
}

func (h simulatedHost) startProcess(args []string, environment map[string]string) *localcluster.Process {
	args = slices.Clone(args)
	for i := range args {
		args[i] = h.replacer.Replace(args[i])
	}
	cmd := h.Command(context.Background(), args...)
	for name, value := range environment {
		cmd.Env = append(cmd.Env, name+"="+h.replacer.Replace(value))
	}
	return must(h.SpawnCommand(args[0], cmd))
}

func (h simulatedHost) waitForPage(p *localcluster.Process, path string) (page string) {
	h.t.Helper()
	h.requireNoError(p.WaitUntil(h.ctx, func() (err error) {
		page, err = localcluster.Get(h.ctx, h.httpAddress, path)
		return err
	}))
	return page
}

// scrapeMetrics returns a coordinator's metrics. It retries until token has been replicated to that coordinator.
func (h simulatedHost) scrapeMetrics(p *localcluster.Process, token string) (page string) {
	h.t.Helper()
	request := must(http.NewRequestWithContext(h.ctx, http.MethodGet, "http://"+h.httpAddress+"/metrics", nil))
	request.Header.Set("Authorization", "Bearer "+token)
	h.requireNoError(p.WaitUntil(h.ctx, func() error {
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if page = string(text); response.StatusCode != http.StatusOK {
			return errors.New(page)
		}
		return err
	}))
	return page
}

func (h simulatedHost) runAsAdmin(args ...string) string {
	h.t.Helper()
	return h.runSluice(append(args, "--url-file", filepath.Join(h.dataDirectory, "admin.url"))...)
}

func (h simulatedHost) writeFlowsToken(file, role string, extraQueues ...string) {
	h.writeFile(file, h.runAsAdmin("token", "create", "--name", file, "--role", role, "--queue", strings.Join(append(extraQueues, "sluice.flows"), ",")))
}

// waitForAgent returns once the cluster has coordinatorCount members and an agent.
func (h simulatedHost) waitForAgent(p *localcluster.Process, coordinatorCount int) {
	h.t.Helper()
	h.requireNoError(p.WaitUntil(h.ctx, func() error {
		if status := decodeLines[struct{ Nodes, Agents []any }](h.testEnv, h.runAsAdmin("cluster", "status", "--json"))[0]; len(status.Nodes) != coordinatorCount || len(status.Agents) == 0 {
			return fmt.Errorf("expected %d members and an agent, got %v", coordinatorCount, status)
		}
		return nil
	}))
}

func TestDeployComposeCommandLines(t *testing.T) {
	t.Parallel()
	var compose struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
		}
	}
	hosts := newSimulatedHosts(t, "a", "b", "c", "agent")
	hosts[0].requireNoError(yaml.Unmarshal([]byte(readDeployFile("compose.yaml")), &compose))
	startService := func(h simulatedHost) *localcluster.Process {
		service := compose.Services[filepath.Base(h.dataDirectory)]
		return h.startProcess(service.Command, service.Environment)
	}
	for i, node := range []*localcluster.Process{startService(hosts[0]), startService(hosts[1]), startService(hosts[2])} {
		hosts[i].waitForPage(node, "/readyz")
	}
	hosts[0].writeFlowsToken("agent.url", "agent")
	agent := startService(hosts[3])
	hosts[0].waitForAgent(agent, 3)
	hosts[0].requireNoError(agent.WaitUntil(hosts[0].ctx, func() error {
		if !strings.Contains(hosts[0].Logs(), `msg="agent connected" queue=sluice.flows`) {
			return errors.New("the agent has not logged its connection")
		}
		return nil
	}))
}

type container struct {
	Args                          []string
	ReadinessProbe, LivenessProbe struct {
		HTTPGet struct{ Path string } `json:"httpGet"`
	}
}

// parseContainers returns the container of each workload, by its kind.
func parseContainers(env *testEnv, manifests string) map[string]container {
	containers := map[string]container{}
	for documents := yaml.NewDecoder(strings.NewReader(manifests)); ; {
		var document any
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return containers
		} else if err != nil {
			env.t.Fatal(err)
		}
		// Convert to JSON, whose decoder matches keys case-insensitively.
		workload := decodeLines[struct {
			Kind string
			Spec struct {
				Template struct {
					Spec struct{ Containers []container }
				}
			}
		}](env, string(must(json.Marshal(document))))[0]
		for _, c := range workload.Spec.Template.Spec.Containers {
			containers[workload.Kind] = c
		}
	}
}

func TestDeployKubernetesCommandLinesProbesAndAlerts(t *testing.T) {
	t.Parallel()
	hosts := newSimulatedHosts(t, "sluice-0.sluice", "sluice-1.sluice", "sluice-2.sluice", "agent")
	containers := parseContainers(hosts[0].testEnv, readDeployFile("kubernetes.yaml"))
	coordinator, agent := containers["StatefulSet"], containers["Deployment"]
	var pods []*localcluster.Process
	for i, h := range hosts[:3] {
		line := strings.ReplaceAll(strings.Join(coordinator.Args, " "), "$(POD)", fmt.Sprint("sluice-", i))
		pods = append(pods, h.startProcess(strings.Fields(line), nil))
	}
	for i, pod := range pods {
		hosts[i].waitForPage(pod, coordinator.LivenessProbe.HTTPGet.Path)
		hosts[i].waitForPage(pod, coordinator.ReadinessProbe.HTTPGet.Path)
	}
	hosts[0].writeFlowsToken("agent.url", "agent")
	pods = append(pods, hosts[3].startProcess(agent.Args, nil))
	hosts[3].waitForPage(pods[3], agent.ReadinessProbe.HTTPGet.Path)
	hosts[0].waitForAgent(pods[3], 3)

	hosts[0].runAsAdmin("add", "q", "{}")
	token := must(pki.ParseURL(hosts[0].runAsAdmin("token", "create", "--name", "prometheus", "--role", "view"))).Token
	if !strings.Contains(readDeployFile("prometheus.yaml"), "server_name: "+pki.ServerName+"\n") {
		t.Errorf("deploy/prometheus.yaml must set server_name to %s", pki.ServerName)
	}
	// Some metrics are exported only by the leader, after it has polled the members.
	hosts[3].requireNoError(pods[3].WaitUntil(hosts[3].ctx, func() error {
		metrics := hosts[3].waitForPage(pods[3], "/metrics")
		for i, pod := range pods[:3] {
			metrics += hosts[i].scrapeMetrics(pod, token)
		}
		for _, name := range regexp.MustCompile(`sluice_\w+`).FindAllString(readDeployFile("alerts.yaml"), -1) {
			if !regexp.MustCompile(`(?m)^` + name + `[ {]`).MatchString(metrics) {
				return fmt.Errorf("an alert uses %s, which no process exports", name)
			}
		}
		return nil
	}))
}

func TestDeployImageCommandLine(t *testing.T) {
	t.Parallel()
	h := newSimulatedHosts(t, "only")[0]
	_, command, _ := strings.Cut(readDeployFile("Dockerfile"), "\nCMD ")
	h.waitForPage(h.startProcess(decodeLines[[]string](h.testEnv, command)[0], nil), "/readyz")
	h.runAsAdmin("add", "q", "{}")
}

func TestDeploySystemdCommandLines(t *testing.T) {
	requireSignals(t)
	t.Parallel()
	h := newSimulatedHosts(t, "host")[0]
	startUnit := func(unit, instance string, environment map[string]string) *localcluster.Process {
		line := regexp.MustCompile(`ExecStart=/usr/bin/sluice (.*)`).FindStringSubmatch(readDeployFile("systemd/" + unit + ".service"))[1]
		line = strings.NewReplacer("%i", instance, "${CREDENTIALS_DIRECTORY}/url", unit+".url").Replace(line)
		return h.startProcess(strings.Fields(os.Expand(line, func(name string) string { return environment[name] })), environment)
	}
	h.waitForPage(startUnit("sluice-coordinator", "", map[string]string{"SLUICE_LISTEN": "0.0.0.0:7420", "SLUICE_HTTP": "0.0.0.0:7421"}), "/readyz")

	h.writeFile("sluice-agent@.url", h.runAsAdmin("token", "create", "--name", "workers", "--role", "agent", "--queue", "words"))
	h.writeFile("words.csv", "word\ngate\n")
	startUnit("sluice-agent@", "words", map[string]string{"COMMAND": "echo {{word}}", "SLUICE_SLOTS": "7"})
	if results := h.runAsAdmin("job", "results", h.runAsAdmin("submit", "words", "words.csv", "--wait")); !strings.Contains(results, `"result":"gate"`) {
		t.Errorf("got %s", results)
	}
	if status := h.runAsAdmin("cluster", "status", "--json"); !strings.Contains(status, `"slots":7`) {
		t.Errorf("the agent did not read SLUICE_SLOTS from the environment: %s", status)
	}

	example := must(filepath.Abs("../../../docs/examples/flows"))
	h.runAsAdmin("apply", filepath.Join(example, "flows.yaml"))
	h.writeFlowsToken("sluice-flows.url", "agent")
	h.writeFlowsToken("sluice-watch@.url", "admin", "sluice.files")
	h.requireNoError(os.Mkdir(filepath.Join(h.Dir, "inbox"), 0o700))
	h.writeFile("inbox/clinic-january.csv", string(must(os.ReadFile(filepath.Join(example, "files/clinic-january.csv")))))
	startUnit("sluice-flows", "", nil)
	watcher := startUnit("sluice-watch@", "claims", map[string]string{"INBOX": "inbox", "OUT": "out", "SLUICE_SETTLE": "0s", "SLUICE_UNTIL_IDLE": "true"})
	h.requireNoError(watcher.Wait(h.ctx))
	must(os.Stat(filepath.Join(h.Dir, "out", "clinic-january.tsv")))
}
