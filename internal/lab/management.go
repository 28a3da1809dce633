package lab

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/wanbridge/wanbridge/internal/wire"
)

// Object is a JSON object for the management API.
type Object = map[string]any

var managementClient = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Call calls the management API, with a path such as "queues/"+vhost. Body and reply may be nil.
func (n *Node) Call(method, path string, body, reply any) error {
	var payload bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&payload).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, n.ManagementURL()+"/api/"+path, &payload)
	if err != nil {
		return err
	}
	request.SetBasicAuth(User, Password)
	request.Header.Set("Content-Type", "application/json")
	response, err := managementClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s on %s: %s: %s", method, path, n.Name, response.Status, text)
	case reply == nil:
		return nil
	}
	return json.Unmarshal(text, reply)
}

// ManagementURL returns the root of the management API, without a login.
func (n *Node) ManagementURL() string { return "http://" + n.Management }

// Get reads from the management API.
func (n *Node) Get(t T, path string, reply any) {
	t.Helper()
	Must(t, n.Call(http.MethodGet, path, nil, reply))
}

// Put writes to the management API.
func (n *Node) Put(t T, path string, body Object) {
	t.Helper()
	Must(t, n.Call(http.MethodPut, path, body, nil))
}

// Delete deletes through the management API.
func (n *Node) Delete(t T, path string) {
	t.Helper()
	Must(t, n.Call(http.MethodDelete, path, nil, nil))
}

// Version returns the node's version of RabbitMQ.
func (n *Node) Version(t T) wire.Version {
	t.Helper()
	var overview struct {
		Version wire.Version `json:"rabbitmq_version"`
	}
	n.Get(t, "overview", &overview)
	return overview.Version
}

// AddUser creates a user with a unique name and no permissions, until t ends.
func (n *Node) AddUser(t T, password string, tags string) (name string) {
	t.Helper()
	name = uniqueName(t)
	n.SetUser(t, name, password, tags)
	t.Cleanup(func() { _ = n.Call(http.MethodDelete, "users/"+name, nil, nil) }) // the node may be dead
	return name
}

// SetUser creates a user or changes its password. Tags are separated by commas.
func (n *Node) SetUser(t T, name, password, tags string) {
	t.Helper()
	n.Put(t, "users/"+url.PathEscape(name), Object{"password": password, "tags": tags})
}

// clustered returns nil once so many nodes are running. Until it has statistics of each, the API may fail.
func (n *Node) clustered(size int) error {
	var peers []struct{ Running bool }
	if err := n.Call(http.MethodGet, "nodes", nil, &peers); err != nil {
		return err
	}
	running := 0
	for _, peer := range peers {
		if peer.Running {
			running++
		}
	}
	if running != size {
		return fmt.Errorf("%d of %d nodes are running", running, size)
	}
	return nil
}
