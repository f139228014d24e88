package lab;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.Provider;
import java.security.Security;
import java.util.HashMap;
import java.util.Map;
import java.util.regex.Pattern;
import javax.security.auth.callback.CallbackHandler;
import javax.security.sasl.SaslServer;
import javax.security.sasl.SaslServerFactory;

/** The broker's side of the mechanism AWS_MSK_IAM, which Apache Kafka lacks. {@link IamValidator} judges. */
final class IamServer implements SaslServer {
    private static final String MECHANISM = "AWS_MSK_IAM";
    /** The payload is flat, and none of its texts needs an escape. */
    private static final Pattern FIELD = Pattern.compile("\"([^\"]+)\":\"([^\"]*)\"");

    private final IamValidator validator;
    private boolean complete;

    private IamServer(IamValidator validator) {
        this.validator = validator;
    }

    static void register() {
        Security.addProvider(new Registration());
    }

    @Override
    public byte[] evaluateResponse(byte[] payload) {
        var fields = new HashMap<String, String>();
        FIELD.matcher(new String(payload, UTF_8)).results().forEach(it -> fields.put(it.group(1), it.group(2)));
        validator.checkPayload(fields);
        complete = true;
        return "{\"version\":\"2020_10_22\",\"request-id\":\"lab\"}".getBytes(UTF_8);
    }

    @Override
    public String getMechanismName() {
        return MECHANISM;
    }

    @Override
    public boolean isComplete() {
        return complete;
    }

    @Override
    public String getAuthorizationID() {
        return IamValidator.USER;
    }

    @Override
    public Object getNegotiatedProperty(String name) {
        return null;
    }

    @Override
    public byte[] unwrap(byte[] bytes, int offset, int length) {
        throw new IllegalStateException("no security layer");
    }

    @Override
    public byte[] wrap(byte[] bytes, int offset, int length) {
        throw new IllegalStateException("no security layer");
    }

    @Override
    public void dispose() {}

    private static final class Registration extends Provider {
        private static final long serialVersionUID = 1;

        Registration() {
            super("lab-iam", "1", MECHANISM);
            put("SaslServerFactory." + MECHANISM, Factory.class.getName());
        }
    }

    /** Java makes it by reflection. */
    public static final class Factory implements SaslServerFactory {
        public Factory() {}

        @Override
        public SaslServer createSaslServer(
            String mechanism, String protocol, String server, Map<String, ?> config, CallbackHandler handler) {
            return new IamServer((IamValidator) handler);
        }

        @Override
        public String[] getMechanismNames(Map<String, ?> config) {
            return new String[] {MECHANISM};
        }
    }
}
