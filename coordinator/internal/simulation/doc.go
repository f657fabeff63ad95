// Package simulation holds only tests. They run the real leader, scheduler, state machine
// and store on a fake clock and an in-memory disk, and compare every log entry's effect
// with a model that stores each record separately.
//
// TestSimulation does so with seeded random clients and faults. Each other test is one scenario.
package simulation
