package lab;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import javax.security.auth.callback.Callback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider;
import software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler;
import software.amazon.msk.auth.iam.internals.AWS4SignedPayloadGenerator;
import software.amazon.msk.auth.iam.internals.AuthenticationRequestParams;

/** Prints what AWS's library would send now, with the keys and the region in the environment. */
final class AwsSigner {
    private AwsSigner() {}

    /** The first line is the OAUTHBEARER token. One of AWS_MSK_IAM follows for each host in the arguments. */
    public static void main(String[] hosts) throws Exception {
        var handler = new IAMOAuthBearerLoginCallbackHandler();
        var callback = new OAuthBearerTokenCallback();
        handler.configure(Map.of(), "OAUTHBEARER", List.of());
        handler.handle(new Callback[] {callback});
        System.out.println(callback.token().value());

        var credentials = EnvironmentVariableCredentialsProvider.create().resolveCredentials();
        for (var host : hosts) {
            var request = AuthenticationRequestParams.create(host, credentials, "lab");
            var payload = new AWS4SignedPayloadGenerator().signedPayload(request);
            System.out.println(new String(payload, StandardCharsets.UTF_8));
        }
    }
}
