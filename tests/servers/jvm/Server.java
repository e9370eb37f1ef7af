import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.StringReader;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;
import javax.xml.parsers.DocumentBuilder;
import javax.xml.parsers.DocumentBuilderFactory;
import javax.xml.parsers.ParserConfigurationException;
import org.xml.sax.InputSource;
import org.xml.sax.SAXException;

/** An HTTP server with a thread pool. It parses XML, which is slow until the JIT has compiled the parser. */
public final class Server {
    /** A request of size 1 takes this many rounds. */
    private static final int ROUNDS = 300;
    private static final int THREADS = 8;
    private static final String ITEMS =
            "<items>" + "<item id='7'><name>item</name><price>10.5</price></item>".repeat(50) + "</items>";

    private Server() {}

    public static void main(String[] arguments) throws IOException {
        int port = Integer.parseInt(System.getenv("PORT"));
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 1024);
        server.createContext("/work", Server::serve);
        server.createContext("/healthz", exchange -> exchange.sendResponseHeaders(200, -1));
        server.setExecutor(Executors.newFixedThreadPool(THREADS));
        server.start();
    }

    private static void serve(HttpExchange exchange) throws IOException {
        try (exchange) {
            double size = Double.parseDouble(exchange.getRequestURI().getQuery().replace("size=", ""));
            DocumentBuilder parser = DocumentBuilderFactory.newDefaultInstance().newDocumentBuilder();
            for (int round = 0; round < size * ROUNDS; round++) {
                parser.parse(new InputSource(new StringReader(ITEMS))).getDocumentElement().getTextContent();
            }
            exchange.sendResponseHeaders(200, -1);
        } catch (ParserConfigurationException | SAXException error) {
            throw new IOException(error);
        }
    }
}
