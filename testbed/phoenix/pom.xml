<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars that `start` downloads. Maven builds nothing here. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakeferry</groupId>
  <artifactId>testbed-phoenix</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <!-- Despite its name, this also has Phoenix's server side, HBase, Hadoop and ZooKeeper. -->
    <dependency>
      <groupId>org.apache.phoenix</groupId>
      <artifactId>phoenix-client-embedded-hbase-2.5</artifactId>
      <version>5.2.1</version>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <!-- Bundles its own Avatica and Jetty, so it never shares a class path with the next one. -->
    <dependency>
      <groupId>org.apache.phoenix</groupId>
      <artifactId>phoenix-queryserver</artifactId>
      <version>6.0.0</version>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.calcite.avatica</groupId>
      <artifactId>avatica-server</artifactId>
      <version>1.27.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-reload4j</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
