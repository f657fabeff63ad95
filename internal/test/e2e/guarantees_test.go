package e2e

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

func TestDocumentedTestsExist(t *testing.T) {
	root, definedTests := os.DirFS("../../.."), map[string]bool{}
	definition := regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	must(0, fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(name, "_test.go") {
			for _, match := range definition.FindAllSubmatch(must(fs.ReadFile(root, name)), -1) {
				definedTests[path.Base(path.Dir(name))+"."+string(match[1])] = true
			}
		}
		return err
	}))
	references := regexp.MustCompile("`((?:\\w+\\.)?Test\\w+)`").FindAllSubmatch(must(fs.ReadFile(root, "docs/guarantees.md")), -1)
	if len(references) == 0 {
		t.Error("docs/guarantees.md references no test")
	}
	for _, match := range references {
		if name := string(match[1]); !definedTests[name] && !definedTests["simulation."+name] {
			t.Errorf("docs/guarantees.md references %s, which does not exist", name)
		}
	}
}
