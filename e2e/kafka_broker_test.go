package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"troupe/actors/pipeline"
	"troupe/engine/alarm"
	"troupe/internal/testutil"
)

// restrictedBroker has an authorizer and a topic policy. Clients of Address are super users,
// and those of saslAddress have only their ACLs.
type restrictedBroker struct {
	*testutil.Kafka
	directory, saslAddress string
	certificate            testutil.Certificate
	db                     *testutil.Database
}

const restrictedPassword = "open-sesame"

func startRestrictedBroker(t *testing.T) *restrictedBroker {
	jars, err := exec.Command(testutil.Root()+"/scripts/jars", testutil.Root()+"/scripts/kafka.pom.xml").Output()
	must(t, err)
	classes := t.TempDir()
	classPath := strings.TrimSpace(string(jars)) + "/*"
	compile := exec.Command("javac", "-proc:none", "-d", classes, "-cp", classPath, "testdata/policy/ManagedPolicy.java")
	output, err := compile.CombinedOutput()
	if err != nil {
		t.Fatalf("javac: %v: %s", err, output)
	}
	b := &restrictedBroker{directory: t.TempDir(), saslAddress: testutil.FreeAddress(), db: startDatabase(t, "postgres")}
	b.certificate, err = testutil.NewCertificate(t.TempDir())
	must(t, err)
	properties := fmt.Sprintf(`KAFKA_PROPERTIES=
create.topic.policy.class.name=ManagedPolicy
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
ssl.keystore.type=PEM
ssl.keystore.location=%s
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_app="%s";`,
		b.certificate.Both, restrictedPassword)
	b.Kafka = testutil.NewKafka(b.directory, testutil.QuickJVM, properties,
		"KAFKA_CLASSPATH="+classes, "KAFKA_LISTENERS=SASL_SSL://"+b.saslAddress)
	err = b.Run()
	t.Cleanup(b.Kill)
	must(t, err)
	return b
}

// The subtests share one broker, to start fewer. The first needs it empty, and the last two change the cluster.
func TestKafkaWithARestrictedBroker(t *testing.T) {
	t.Parallel()
	b := startRestrictedBroker(t)
	t.Run("an archive has each record once after migrate", b.testMigratedArchive)
	t.Run("a webhook delivers its first alarm after a restart", b.testFirstWebhook)
	t.Run("the documented ACLs suffice", b.testDocumentedACLs)
	t.Run("topics are created under a policy", b.testTopicPolicy)
	t.Run("the broker is killed and loses records", b.testBrokerKill)
	t.Run("a topic is created while one of three brokers is down", b.testReplicas)
}

func (b *restrictedBroker) formatSink() string {
	return "sinks: {$P: {database: '" + b.db.URL + "', archive: $P.in}}\n"
}

func (b *restrictedBroker) testMigratedArchive(t *testing.T) {
	n := runNode(t, "topics: {$P.in: {partitions: 1, retention: 1s}}\n"+b.formatSink())
	n.send(formatEvents(0, 10))
	waitUntil(t, func() error { return count(n.get("/v1/topics/$P.in"), "\n", 0) }) // so the copy has other offsets
	n.Stop(syscall.SIGTERM)
	n.configure("topics: {$P.in: {partitions: 1, retention: 1h}}\n" + b.formatSink())
	must(t, n.Run())
	n.send(formatEvents(10, 10))
	n.awaitRowCount(b.db, "$P", 20)
	n.configure("topics: {$P.in: {partitions: 1, retention: 1h}}")
	n.succeeds("reload")
	n.send(formatEvents(20, 5)) // which the sink has not read
	n.Stop(syscall.SIGTERM)

	n.configure("topics: {$P.in: {partitions: 1, retention: 1h}}\n" + b.formatSink())
	n.succeeds("migrate --config config.yaml --data data --kafka " + b.Address)
	n.Command = append(n.Command, "--kafka", b.Address)
	must(t, n.Run())
	n.awaitRowCount(b.db, "$P where event->>'id' = '24'", 1)
	must(t, checkRowCount(b.db, n.name, 25))
}

func (b *restrictedBroker) testFirstWebhook(t *testing.T) {
	var mu sync.Mutex
	var received []string
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var record alarm.Record
		if json.NewDecoder(r.Body).Decode(&record) != nil || record.ID == "gone" {
			w.WriteHeader(http.StatusGone)
		}
		mu.Lock()
		defer mu.Unlock()
		received = append(received, record.ID)
	}))
	defer receiver.Close()
	awaitReceived := func(t *testing.T, expectedSuffix string) {
		waitUntil(t, func() error {
			mu.Lock()
			defer mu.Unlock()
			return contains(fmt.Sprint(received), expectedSuffix+"]")
		})
	}
	n := runNode(t, "topics: {$P.in: {partitions: 1}, alarms: {partitions: 1}}\n"+
		"alarms: {$P: {from: $P.in, key: k, when: id < 0, webhook: {url: '"+receiver.URL+"', secret: s3}}}", "--kafka", b.Address)
	writeAlarm := func(id string, age time.Duration) {
		record := fmt.Sprintf(`{"id":%q,"alarm":%q,"key":1,"state":"raised"}`, id, n.name)
		kcat(t, record+"\n", "-b", b.Address, "-t", "alarms", "-H", fmt.Sprint("troupe-arrival=", time.Now().Add(-age).UnixNano()))
	}
	n.awaitText("/admin/actors?path=/node/webhooks", `"consumer"`)
	time.Sleep(time.Second) // for the consumer's start, which has no visible effect on an empty topic
	n.Stop(syscall.SIGTERM)
	writeAlarm("first", 2*time.Minute) // as if the node had committed it, and then been down for that long
	must(t, n.Run())
	t.Run("first alarm", func(t *testing.T) { awaitReceived(t, "[first") })
	t.Run("410 ends the retries", func(t *testing.T) {
		writeAlarm("gone", 0)
		writeAlarm("next", 0)
		awaitReceived(t, "gone next")
		mu.Lock()
		defer mu.Unlock()
		must(t, count(fmt.Sprint(received), "gone", 1))
	})
}

func (b *restrictedBroker) testDocumentedACLs(t *testing.T) {
	n := newNode(t, "topics: {$P.in: {retention: 1h}}\n"+counting("size: 1m, idle: 50ms")+b.formatSink(),
		"--kafka", b.saslAddress, "--kafka-ca", b.certificate.Public, "--kafka-sasl", "plain", "--kafka-user", "app")
	n.Env = []string{"TROUPE_KAFKA_PASSWORD=" + restrictedPassword}
	client, input := admin(t, b.Address), n.expand("$P.in")
	outputs := []string{n.expand("$P.windows"), n.expand("$P.rejects")}
	_, err := client.CreateTopics(t.Context(), 1, 1, nil, input, outputs[0])
	must(t, err)
	for _, acl := range []*kadm.ACLBuilder{
		kadm.NewACLs().Topics(input).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead),
		kadm.NewACLs().Topics(outputs...).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead, kadm.OpWrite),
		kadm.NewACLs().Topics("troupe.").Groups("troupe.").TransactionalIDs("troupe.").
			ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpAll),
	} {
		_, err = client.CreateACLs(t.Context(), acl.Allow("User:app").AllowHosts("*"))
		must(t, err)
	}
	must(t, n.Start())
	defer n.Kill()
	n.awaitOutput(outputs[1] + " on Kafka at " + b.saslAddress + ": it does not exist; create it, or grant the Create operation")
	_, err = client.CreateTopic(t.Context(), 1, 1, nil, outputs[1])
	must(t, err)
	must(t, n.AwaitReady())

	kcat(t, event(time.Now().Add(-time.Hour))+"\nmalformed\n", "-b", b.Address, "-t", input)
	n.awaitText("/v1/topics/$P.windows", `"n":1`)
	n.awaitText("/v1/topics/$P.rejects", "malformed")
	n.awaitRowCount(b.db, "$P", 2)
	n.succeeds("verify $P")
	must(t, count(n.Output(), "the configured retention is not applied", 1))
}

func (b *restrictedBroker) testTopicPolicy(t *testing.T) {
	config := "video: {detectors: {$P: {kind: external, gate: false, frames: $P.frames, results: $P.boxes}}}\n"
	n := newNode(t, "", "--kafka", b.Address)
	n.name = "managed"
	n.configure(config + "topics: {$P.in: {partitions: 1}}\n" + keyed)
	withVideo(n)
	n.sendKeys()
	n.awaitRead(30)
	client := admin(t, b.Address)
	must(t, contains(describeTopicConfigs(t, client, "managed.frames"), "max.message.bytes=8388608\n", "retention.ms=30000\n"))
	must(t, contains(describeTopicConfigs(t, client, n.findStateTopic()), "cleanup.policy=compact\n"))

	n.configure(config + "topics: {$P.in: {partitions: 1}, $P.wide: {partitions: 200}}\n" + keyed)
	n.succeeds("reload")
	must(t, contains(n.request(http.MethodPost, "/v1/topics/$P.wide", "{}"), "this plan allows 100 partitions"))
}

// describeTopicConfigs returns a line of name=value for each setting.
func describeTopicConfigs(t *testing.T, client *kadm.Client, topic string) string {
	described, err := client.DescribeTopicConfigs(t.Context(), topic)
	must(t, err)
	var lines strings.Builder
	for _, config := range described[0].Configs {
		fmt.Fprintf(&lines, "%s=%s\n", config.Key, config.MaybeValue())
	}
	return lines.String()
}

func (b *restrictedBroker) testBrokerKill(t *testing.T) {
	const topics = "topics: {$P.in: {partitions: 1}, $P.other: {partitions: 1}}\n"
	// The source of one node has saved a position among the lost records, and that of the other one below them.
	ahead, behind := runNode(t, topics+keyed+b.formatSink(), "--kafka", b.Address), runNode(t, topics+keyed, "--kafka", b.Address)
	segmentSizes := map[string]int64{}
	for _, n := range []*node{ahead, behind} {
		n.send(formatEvents(0, 60))
		segment := filepath.Join(b.directory, "log", n.expand("$P.in-0"), "00000000000000000000.log")
		info, err := os.Stat(segment)
		must(t, err)
		segmentSizes[segment] = info.Size()
		n.send(formatEvents(60, 40))
		n.awaitRead(100)
	}
	ahead.awaitRowCount(b.db, "$P", 100)
	group := strings.TrimSuffix(behind.findRepartitionTopic(), ".batches")
	behind.Stop(syscall.SIGTERM)
	var offsets kadm.Offsets
	offsets.AddOffset(behind.expand("$P.in"), 0, 50, -1)
	must(t, admin(t, b.Address).CommitAllOffsets(t.Context(), group, offsets))
	stream := ahead.follow("$P.other")

	b.Kill()
	for segment, size := range segmentSizes {
		must(t, os.Truncate(segment, size)) // as after a power cut, or an unclean leader election
	}
	time.Sleep(10 * time.Second) // longer than a reader's retries
	must(t, b.Run())

	t.Run("follow goes on", func(t *testing.T) {
		kcat(t, formatEvents(7, 1), "-b", b.Address, "-t", ahead.expand("$P.other"))
		topicStream{stream.Scanner, t}.awaitLine(`"id":7,`)
	})
	ahead.Kill()
	for name, n := range map[string]*node{"truncation below the position": ahead, "truncation above the position": behind} {
		t.Run(name, func(t *testing.T) {
			kcat(t, formatEvents(100, 130), "-b", b.Address, "-t", n.expand("$P.in")) // offset 100 is in range again
			must(t, n.Start())
			waitUntil(t, func() error {
				var summary pipeline.Summary
				err := n.Get(t.Context(), "/admin/pipelines/"+n.name, &summary)
				return errors.Join(err, contains(fmt.Sprint(summary.Problems), "truncated", "troupe reset"))
			})
		})
	}
	ahead.awaitRowCount(b.db, "$P", 230)
}

func (b *restrictedBroker) testReplicas(t *testing.T) {
	properties, err := os.ReadFile(filepath.Join(b.directory, "server.properties"))
	must(t, err)
	var added []*testutil.Kafka
	for id := 2; id <= 3; id++ {
		broker := testutil.NewKafka(t.TempDir(), testutil.QuickJVM)
		broker.Env = append(broker.Env, fmt.Sprintf("KAFKA_PROPERTIES=process.roles=broker\nnode.id=%d\nlisteners=PLAINTEXT://%s\n%s",
			id, broker.Address, captured(`^(controller.quorum.voters=.*)`, string(properties))[0]))
		must(t, broker.Start())
		defer broker.Kill()
		added = append(added, broker)
	}
	client := admin(t, b.Address)
	awaitBrokerCount := func(expected int) {
		waitUntil(t, func() error {
			brokers, err := client.ListBrokers(t.Context())
			if err == nil && len(brokers) != expected {
				return fmt.Errorf("%d brokers are up, expected %d", len(brokers), expected)
			}
			return err
		})
	}
	awaitBrokerCount(3)
	added[1].Kill()
	awaitBrokerCount(2)

	n := runNode(t, "", "--kafka", b.Address)
	must(t, contains(n.send("{}"), "200 "))
	topics, err := client.ListTopics(t.Context(), n.expand("$P.in"))
	must(t, err)
	for _, partition := range topics[n.expand("$P.in")].Partitions {
		if len(partition.Replicas) != 3 {
			t.Fatalf("partition %d has the replicas %v, expected 3", partition.Partition, partition.Replicas)
		}
	}
	must(t, contains(describeTopicConfigs(t, client, n.expand("$P.in")), "min.insync.replicas=2\n"))
}

func TestMigrateIsRefusedWithUndeliveredAlarms(t *testing.T) {
	t.Parallel()
	receiver := httptest.NewServer(http.NotFoundHandler())
	defer receiver.Close()
	n := runNode(t, "alarms: {$P: {from: $P.in, key: k, when: id > 0, webhook: {url: '"+receiver.URL+"', secret: s3}}}")
	n.send(formatEvents(1, 1))
	n.awaitOutput("the answer was 404")
	n.Stop(syscall.SIGTERM)
	migrate := "migrate --config config.yaml --data data --kafka " + kafka(t)
	n.refuses(migrate, n.expand("webhook.$P has not read the last 1 alarm records"))
	n.succeeds("reset webhook.$P --data data")
	n.succeeds(migrate+" --namespace $P", "alarms.old: 1 records")
}
