// Package raftnode replicates a state machine with hashicorp/raft and its bbolt log store. It orders
// proposals, takes snapshots, trims the log by size, and manages membership. Entries are opaque to it.
//
// Raft's limits all count entries, but an entry ranges from 50 bytes to over a megabyte. So Raft handles
// entries without their data (log.go), and the three consumers of data each load a bounded number of bytes:
// proposals (term.go), replication (transport.go) and the state machine (fsm.go). Raft's snapshot and
// trimming triggers are disabled, and compact.go replaces them.
//
// Raft does not authenticate the node at an address. Here a node's id is stored in the same file as its log
// and vote, and every connection names the expected node and cluster (handshake.go). A wiped node therefore
// has a new id, and must catch up before it votes (join.go).
//
// raft_version_test.go lists this package's assumptions about Raft's internals.
//
// A node's files are under DIR/raft:
//
//	format      the version of this layout
//	log.db      the log, the vote, the node id and the cluster id
//	reserve     disk space for recovering from a full disk
//	snapshots/  the latest checkpoint of the state machine, as hard links
package raftnode
