// Package connectors defines Source and Sink, the interfaces behind which the packages below it exchange records with
// external systems. A connector has no mailbox, saves no position and does not retry: actors/sourcetask and
// actors/sinktask do that for all of them. Package connectortest is the conformance suite.
//
// Invariants:
//   - A source's records and checkpoint are committed atomically. So after any failure, the checkpoint describes
//     exactly the records in the topic.
//   - A source acknowledges data upstream only after the commit that contains it has succeeded.
//   - A sink's position advances only after Write has succeeded. So delivery is at least once, and in order within a
//     partition. A sink makes redelivery harmless.
//   - A method that takes a context returns promptly once it is canceled.
//   - No error contains a password or a secret address.
package connectors
