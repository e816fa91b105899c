package testutil

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"

	"troupe/client"
)

// Certificate is the standard library's test certificate for 127.0.0.1, which is its own authority.
type Certificate struct {
	// Public is a PEM file with the certificate, and Both one with its key as well.
	Public, Both string
	Pool         *x509.CertPool
}

// NewCertificate writes the files into dir.
func NewCertificate(dir string) (Certificate, error) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	c := Certificate{filepath.Join(dir, "public.pem"), filepath.Join(dir, "both.pem"), x509.NewCertPool()}
	c.Pool.AddCert(server.Certificate())
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	public := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	both := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), public...)
	return c, errors.Join(err, os.WriteFile(c.Public, public, 0o600), os.WriteFile(c.Both, both, 0o600))
}

// Secure makes a node that is not started yet serve TLS.
func (c Certificate) Secure(n *Node) {
	n.Command, n.Client = append(n.Command, "--tls-cert", c.Both, "--tls-key", c.Both), client.New("https://"+n.Address)
	n.TLS.RootCAs = c.Pool
}
