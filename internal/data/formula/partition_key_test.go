package formula

import (
	"slices"
	"testing"
)

func TestPartitionKey(t *testing.T) {
	for _, test := range []struct{ source, record, expected string }{
		{"tenant", `{"tenant":"acme"}`, "acme"},
		{"tenant", `{"tenant":7}`, "7"},
		{"tenant", `{"tenant":"007"}`, "007"},
		{"tenant", `{"tenant":123456789012345678901234567890}`, "123456789012345678901234567890"},
		{"tenant", `{"tenant":null}`, ""},
		{"tenant", `{}`, ""},
		{`tenant ?? "none"`, `{}`, "none"},
		{"account.id", `{"account":{"id":3}}`, "3"},
		{"urlHost(url)", `{"url":" https://user:secret@Example.COM:8443/100%?q=//x "}`, "example.com"},
		{"urlHost(url)", `{"url":"http://[::1]:80"}`, "::1"},
		{"urlHost(url)", `{"url":"example.com/a//b"}`, ""},
		{"urlHost(url)", `{"url":"not a url"}`, ""},
	} {
		key, err := CompilePartitionKey(test.source)
		if err != nil {
			t.Fatal(err)
		}
		if actual, err := key.AppendKey(nil, []byte(test.record)); err != nil || string(actual) != test.expected {
			t.Errorf("%s of %s is %q, %v; expected %q", test.source, test.record, actual, err, test.expected)
		}
	}
}

func TestPartitionKeyRejectsTimeAndCompositeValues(t *testing.T) {
	if _, err := CompilePartitionKey("concat(tenant, today())"); err == nil {
		t.Error("a key that reads the time compiled")
	}
	key, err := CompilePartitionKey("tenant ?? owner")
	if err != nil {
		t.Fatal(err)
	}
	if fields := key.ListAllFields(); !slices.Equal(fields, []string{"owner", "tenant"}) {
		t.Errorf("the fields are %q", fields)
	}
	if actual, err := key.AppendKey(nil, []byte(`{"tenant":[1]}`)); err == nil {
		t.Errorf("an array has the key %q", actual)
	}
}
