// Package peer holds the messages between actors that may be on different nodes.
package peer
