"""What every controller needs: connections, informers, Events and the service's client."""
