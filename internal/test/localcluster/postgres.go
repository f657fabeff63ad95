package localcluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// nobodyUID runs PostgreSQL when this process is root, because PostgreSQL does not run as root.
const nobodyUID = 65534

// Postgres is a new PostgreSQL server with its default durability: fsync and
// synchronous commits.
type Postgres struct {
	URL string // of the superuser, with a random password

	binDir, dir string
	server      *Process
}

// StartPostgres starts a server with settings such as "shared_buffers=1GB".
// The error is exec.ErrNotFound if PostgreSQL is not installed.
func StartPostgres(ctx context.Context, settings ...string) (*Postgres, error) {
	binDir, err := findPostgresBinDirectory()
	if err != nil {
		return nil, err
	}
	// Use a new directory, because nobodyUID may have no access to the caller's.
	dir, err := os.MkdirTemp("", "sluice-postgres-")
	if err != nil {
		return nil, err
	}
	pg := &Postgres{binDir: binDir, dir: dir}
	if err := pg.start(ctx, settings); err != nil {
		return nil, errors.Join(err, pg.Close())
	}
	return pg, nil
}

func findPostgresBinDirectory() (dir string, err error) {
	// On Debian the server's programs are not on PATH.
	if matches, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(matches) > 0 {
		return filepath.Dir(matches[len(matches)-1]), nil
	}
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		return "", fmt.Errorf("install PostgreSQL (Debian: postgresql): %w", err)
	}
	return filepath.Dir(initdb), nil
}

func (pg *Postgres) start(ctx context.Context, settings []string) error {
	password, passwordFile := rand.Text(), filepath.Join(pg.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		if err := errors.Join(os.Chown(pg.dir, nobodyUID, nobodyUID), os.Chown(passwordFile, nobodyUID, nobodyUID)); err != nil {
			return err
		}
	}
	initdb := pg.newCommand(ctx, "initdb", "-D", "data", "-U", "postgres", "-A", "scram-sha-256", "--pwfile", passwordFile, "-E", "UTF8", "--no-locale", "--no-sync")
	if _, err := captureOutput(initdb); err != nil {
		return err
	}
	addresses, err := FreeAddresses(1)
	if err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(addresses[0])
	if err != nil {
		return err
	}
	args := []string{"-D", "data", "-h", host, "-p", port, "-k", ""}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	pg.URL = fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, addresses[0])
	pg.server, err = Spawn(pg.newCommand(context.WithoutCancel(ctx), "postgres", args...), filepath.Join(pg.dir, "postgres.log"))
	if err != nil {
		return err
	}
	return pg.server.WaitUntil(ctx, func() error { return pg.Exec(ctx, "SELECT") })
}

func (pg *Postgres) newCommand(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(pg.binDir, program), args...)
	cmd.Dir = pg.dir
	if os.Geteuid() == 0 {
		setProcessUser(cmd, nobodyUID)
	}
	return cmd
}

// Exec runs SQL statements, each in its own transaction.
func (pg *Postgres) Exec(ctx context.Context, statements ...string) error {
	args := []string{"--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--dbname", pg.URL}
	for _, statement := range statements {
		args = append(args, "--command", statement)
	}
	_, err := captureOutput(pg.newCommand(ctx, "psql", args...))
	return err
}

// Close stops the server and deletes its data.
func (pg *Postgres) Close() error {
	// Unlike SIGKILL, SIGINT lets the server stop its children and free its shared memory.
	if pg.server != nil && pg.server.Signal(os.Interrupt) == nil {
		<-pg.server.exited
	}
	return os.RemoveAll(pg.dir)
}
