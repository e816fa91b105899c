package connection

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"troupe/internal/testutil"
)

func TestAFullTLSSocketNeitherBlocksNorLosesBytes(t *testing.T) {
	files, filesErr := testutil.NewCertificate(t.TempDir())
	certificate, certificateErr := tls.LoadX509KeyPair(files.Both, files.Both)
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err = errors.Join(filesErr, certificateErr, err); err != nil {
		t.Fatal(err)
	}
	defer tcp.Close()
	read, got := make(chan struct{}), make(chan []byte, 1)
	go func() {
		defer close(got)
		if client, err := tls.Dial("tcp", tcp.Addr().String(), &tls.Config{RootCAs: files.Pool}); err == nil {
			defer client.Close()
			<-read
			all, _ := io.ReadAll(client)
			got <- all
		}
	}()
	conn, err := tls.NewListener(Listener{tcp}, &tls.Config{Certificates: []tls.Certificate{certificate}}).Accept()
	if err != nil || conn.(*tls.Conn).Handshake() != nil {
		t.Fatal("no handshake", err)
	}
	s, sent := newSocket(conn, nil), []byte(nil)
	for i, finished := 0, true; finished; i++ {
		message := bytes.Repeat([]byte{byte(i)}, 9001)
		_, finished = s.tryWrite(message, &atomic.Bool{})
		sent = append(sent, message...)
	}
	if begun, _ := s.tryWrite([]byte("refused"), &atomic.Bool{}); begun {
		t.Error("a full socket took another message")
	}
	close(read)
	long := bytes.Repeat([]byte("long"), 1<<20)
	if err := s.write(long); err != nil {
		t.Fatal(err)
	}
	if s.close(); !bytes.Equal(<-got, append(sent, long...)) {
		t.Fatal("the client got other bytes")
	}
}
