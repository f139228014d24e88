package lab;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import java.io.IOException;
import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.Duration;
import java.time.Instant;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Lets a broker check IAM logins by signing them again, as the server callback handler of either mechanism.
 * Its JAAS options are {@code region}, {@code host}, and for each key {@code secret_ID} and perhaps {@code token_ID}.
 */
public final class IamValidator implements AuthenticateCallbackHandler {
    static final String USER = "alice";
    /** In the order in which they are signed. */
    private static final List<String> SIGNED = List.of("Action", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date",
        "X-Amz-Expires", "X-Amz-Security-Token", "X-Amz-SignedHeaders");
    private static final String ALGORITHM = "AWS4-HMAC-SHA256";
    private static final Duration SKEW = Duration.ofMinutes(5);
    private static final Duration SESSION = Duration.ofMinutes(15);

    private Map<String, ?> options = Map.of();

    private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    /** Kafka makes it by reflection. */
    public IamValidator() {}

    @Override
    public void configure(Map<String, ?> config, String mechanism, List<AppConfigurationEntry> entries) {
        options = entries.get(0).getOptions();
        IamServer.register();
    }

    @Override
    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        for (var callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback login)) {
                throw new UnsupportedCallbackException(callback);
            }
            try {
                check(fieldsOf(login.tokenValue()), "kafka." + options.get("region") + ".amazonaws.com");
                var end = Instant.now().plus(SESSION).toEpochMilli();
                login.token(new Token(login.tokenValue(), Set.of(), end, USER, null));
            } catch (SaslAuthenticationException refusal) {
                login.error(refusal.getMessage(), null, null);
            }
        }
    }

    @Override
    public void close() {}

    void checkPayload(Map<String, String> fields) {
        require("2020_10_22".equals(fields.get("version")), "Unknown version");
        check(fields, options.get("host"));
    }

    private static Map<String, String> fieldsOf(String token) {
        var url = URI.create(new String(Base64.getUrlDecoder().decode(token), UTF_8));
        var fields = new HashMap<>(Map.of("host", url.getHost()));
        for (var parameter : url.getRawQuery().split("&")) {
            var pair = parameter.split("=", 2);
            fields.put(pair[0].toLowerCase(Locale.ROOT), URLDecoder.decode(pair[1], UTF_8));
        }
        return fields;
    }

    private void check(Map<String, String> fields, Object host) {
        require(host.equals(fields.get("host")), "Hostname verification failed");
        require(fields.containsKey("user-agent"), "No user agent");
        require("kafka-cluster:Connect".equals(fields.get("action")), "Unknown action");
        var date = fields.get("x-amz-date");
        var signedAt = DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX").parse(date, Instant::from);
        require(Duration.between(signedAt, Instant.now()).abs().compareTo(SKEW) < 0, "Signature expired");
        var credential = fields.get("x-amz-credential").split("/", 2);
        var scope = date.substring(0, 8) + "/" + options.get("region") + "/kafka-cluster/aws4_request";
        require(scope.equals(credential[1]), "Wrong scope");
        var secret = options.get("secret_" + credential[0]);
        require(secret != null, "Unknown key");
        require(Objects.equals(options.get("token_" + credential[0]), fields.get("x-amz-security-token")), "Wrong token");
        try {
            require(signature(fields, secret, scope).equals(fields.get("x-amz-signature")), "Access denied");
        } catch (GeneralSecurityException error) {
            throw new IllegalStateException(error);
        }
    }

    private static String signature(Map<String, String> fields, Object secret, String scope)
        throws GeneralSecurityException {
        var query = SIGNED.stream()
            .filter(name -> fields.containsKey(name.toLowerCase(Locale.ROOT)))
            .map(name -> name + "=" + URLEncoder.encode(fields.get(name.toLowerCase(Locale.ROOT)), UTF_8))
            .collect(joining("&"));
        var request = String.join("\n", "GET", "/", query, "host:" + fields.get("host"), "", "host", sha256(""));
        var key = ("AWS4" + secret).getBytes(UTF_8);
        for (var part : scope.split("/")) key = hmac(key, part);
        var text = String.join("\n", ALGORITHM, fields.get("x-amz-date"), scope, sha256(request));
        return HexFormat.of().formatHex(hmac(key, text));
    }

    private static String sha256(String text) throws GeneralSecurityException {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    }

    private static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
        var mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(UTF_8));
    }

    private static void require(boolean holds, String refusal) {
        if (!holds) throw new SaslAuthenticationException(refusal);
    }
}
