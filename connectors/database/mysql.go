package database

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// variableName matches the address parameters that the driver can set as session variables.
var variableName = regexp.MustCompile(`^[\w@.]+$`)

func openMySQL(address string) (*DB, error) {
	config, err := parseMySQLAddress(address)
	if err != nil || config.DBName == "" || (config.User == "" && !strings.Contains(address, "(")) {
		return nil, errInvalidAddress
	}
	err = configureTLS(config)
	if err != nil {
		return nil, err
	}
	variables := map[string]string{}
	for name, value := range config.Params {
		if !variableName.MatchString(name) {
			return nil, fmt.Errorf("the address has the unknown parameter %.40q; "+
				"those for TLS are ssl-mode, ssl-ca, ssl-cert and ssl-key", name)
		}
		variables[name] = value
	}
	variables["time_zone"] = "'+00:00'"
	// A cursor is compared with values that the table holds. MySQL's default mode refuses a zero date there.
	variables["sql_mode"] = "'ALLOW_INVALID_DATES'"
	config.Params = variables
	config.Timeout = cmp.Or(config.Timeout, connectTimeout)
	config.InterpolateParams = true
	config.ParseTime = false
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, errInvalidAddress
	}
	return &DB{DB: sql.OpenDB(connector), Name: config.DBName + " at " + config.Addr}, nil
}

// parseMySQLAddress takes a URL, or a DSN in the driver's own format.
func parseMySQLAddress(address string) (*mysql.Config, error) {
	scheme, _, _ := strings.Cut(address, "://")
	if scheme != "mysql" && scheme != "mariadb" {
		return mysql.ParseDSN(address)
	}
	u, err := url.Parse(address)
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, errInvalidAddress
	}
	query := strings.ReplaceAll(u.RawQuery, "/", "%2F") // the driver takes the last slash for the database name's
	config, err := mysql.ParseDSN(fmt.Sprintf("tcp(%s)%s?%s", u.Host, u.EscapedPath(), query))
	if err != nil {
		return nil, err
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	return config, nil
}

var separators = strings.NewReplacer("-", "", "_", "")

// normalizeOption makes ssl-mode, ssl_mode and sslMode equal.
func normalizeOption(option string) string { return strings.ToLower(separators.Replace(option)) }

// takeParameter removes a parameter with one of the normalized names, and returns its value.
func takeParameter(config *mysql.Config, names ...string) (value string) {
	for spelling := range config.Params {
		for _, name := range names {
			if normalizeOption(spelling) == name {
				value = config.Params[spelling]
				delete(config.Params, spelling)
			}
		}
	}
	return value
}

// configureTLS applies the mysql client's TLS options, which may also have the names that PostgreSQL gives them.
// Without any, the driver's own `tls` parameter decides.
func configureTLS(config *mysql.Config) error {
	mode := takeParameter(config, "sslmode")
	caFile := takeParameter(config, "sslca", "sslrootcert")
	certificateFile := takeParameter(config, "sslcert")
	keyFile := takeParameter(config, "sslkey")
	if mode+caFile+certificateFile+keyFile == "" {
		return nil
	}
	tlsConfig, err := loadCertificates(caFile, certificateFile, keyFile)
	if err != nil {
		return err
	}
	if mode == "" && config.TLSConfig == "true" {
		mode = "VERIFY_IDENTITY"
	}
	config.TLS, config.TLSConfig, config.AllowFallbackToPlaintext = tlsConfig, "", false
	switch normalizeOption(mode) {
	case "disabled", "disable":
		config.TLS = nil
	case "preferred", "prefer":
		tlsConfig.InsecureSkipVerify = true
		config.AllowFallbackToPlaintext = true
	case "", "required", "require":
		tlsConfig.InsecureSkipVerify = true
		if caFile != "" {
			tlsConfig.VerifyConnection = newChainVerifier(tlsConfig.RootCAs)
		}
	case "verifyca":
		tlsConfig.InsecureSkipVerify = true
		tlsConfig.VerifyConnection = newChainVerifier(tlsConfig.RootCAs)
	case "verifyidentity", "verifyfull": // the driver sets ServerName
	default:
		return fmt.Errorf("ssl-mode is %.40q; write DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", mode)
	}
	return nil
}

// loadCertificates reads PEM files, each of which may be unset. With no CA, the system's roots apply.
func loadCertificates(caFile, certificateFile, keyFile string) (*tls.Config, error) {
	config := &tls.Config{}
	if caFile != "" {
		certificates, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("ssl-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, fmt.Errorf("ssl-ca: %s has no PEM certificate", caFile)
		}
	}
	if certificateFile == "" && keyFile != "" {
		return nil, errors.New("ssl-key needs ssl-cert")
	}
	if certificateFile != "" {
		certificate, err := tls.LoadX509KeyPair(certificateFile, cmp.Or(keyFile, certificateFile))
		if err != nil {
			return nil, fmt.Errorf("ssl-cert and ssl-key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// newChainVerifier checks the server's certificate chain, and not its host name.
func newChainVerifier(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, intermediate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		if err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}
