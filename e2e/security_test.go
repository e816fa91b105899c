package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/internal/testutil"
)

func TestKafkaWithTLSAndSASL(t *testing.T) {
	t.Parallel()
	const password = "open-sesame"
	certificate, err := testutil.NewCertificate(t.TempDir())
	must(t, err)
	secure := testutil.FreeAddress()
	own := testutil.NewKafka(t.TempDir(), testutil.QuickJVM, "KAFKA_LISTENERS=SASL_SSL://"+secure, fmt.Sprintf(`KAFKA_PROPERTIES=
ssl.keystore.type=PEM
ssl.keystore.location=%s
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_app="%s";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;`, certificate.Both, password))
	must(t, own.Run())
	defer own.Kill()
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(own.Address))
	must(t, err)
	defer admin.Close()
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		_, err := admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "app", Mechanism: mechanism, Iterations: 4096, Password: password}})
		must(t, err)
	}
	connect := func(mechanism, password string) *node {
		n := newNode(t, "topics: {$P.in: {partitions: 1}}\n"+counting("size: 1h, every: 1m"), "--kafka", secure, "--kafka-ca", certificate.Public, "--kafka-sasl", mechanism, "--kafka-user", "app")
		n.Env = []string{"TROUPE_KAFKA_PASSWORD=" + password}
		return n
	}
	for _, mechanism := range []string{"plain", "scram-sha-256", "SCRAM-SHA-512"} {
		n := connect(mechanism, password)
		n.run()
		n.send(event(time.Now()))
		n.awaitRead(1)
		n.Kill()
	}
	wrong := connect("plain", "not-the-password")
	must(t, wrong.Start())
	defer wrong.Kill()
	waitUntil(t, func() error { return contains(wrong.Output(), "SASL_AUTHENTICATION_FAILED") })
	must(t, count(wrong.Output(), "not-the-password", 0))
}
