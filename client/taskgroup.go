package client

import (
	"context"
	"sync"
)

// taskGroup owns a client's goroutines.
type taskGroup struct {
	ctx        context.Context
	cancel     context.CancelFunc
	mu         sync.Mutex
	goroutines sync.WaitGroup
}

func newTaskGroup() *taskGroup {
	ctx, cancel := context.WithCancel(context.Background())
	return &taskGroup{ctx: ctx, cancel: cancel}
}

// startTask runs task, which must return once ctx is done, in a goroutine. After close it returns false.
func (g *taskGroup) startTask(task func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isClosed() {
		return false
	}
	g.goroutines.Go(task)
	return true
}

func (g *taskGroup) isClosed() bool { return g.ctx.Err() != nil }

func (g *taskGroup) close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.goroutines.Wait()
}
